// Writes a service as a launchd property list.
import { escapeMarkup } from '../../support/markup.js';
import { DRAIN_SECONDS, RESTART_SECONDS, type Service } from './service.js';

type Value = string | number | boolean | readonly string[] | { readonly [key: string]: Value };

function linesOf(value: Value): string[] {
  if (typeof value === 'boolean') return [`<${String(value)}/>`];
  if (typeof value === 'number') return [`<integer>${value}</integer>`];
  if (typeof value === 'string') return [`<string>${escapeMarkup(value)}</string>`];
  const [tag, inner] = Array.isArray(value)
    ? ['array', value.flatMap(linesOf)]
    : ['dict', Object.entries(value).flatMap(([key, item]) => [`<key>${escapeMarkup(key)}</key>`, ...linesOf(item)])];
  return [`<${tag}>`, ...inner.map((line) => `  ${line}`), `</${tag}>`];
}

export function launchdPlist({ command, environment, logFile, ramBytes }: Service): string {
  const job = {
    Label: 'deltafin',
    ProgramArguments: command,
    EnvironmentVariables: environment,
    RunAtLoad: true,
    KeepAlive: { SuccessfulExit: false },
    ThrottleInterval: RESTART_SECONDS,
    ExitTimeOut: DRAIN_SECONDS,
    // launchd throttles the CPU and the disk reads of any other kind of job.
    ProcessType: 'Interactive',
    SoftResourceLimits: { MemoryLock: ramBytes },
    StandardOutPath: logFile,
    StandardErrorPath: logFile,
  };
  return `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
${linesOf(job).join('\n')}
</plist>
`;
}
