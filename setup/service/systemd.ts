// Writes a service as a systemd system unit. A user unit could not raise the memory-lock limit.
import { DRAIN_SECONDS, RESTART_SECONDS, type Service } from './service.js';

/** One word of a setting. systemd reads `%` as a specifier even inside quotes. */
function word(text: string): string {
  const escaped = text.replaceAll('%', '%%');
  return /^[\w/.,:=@+-]+$/.test(text) ? escaped : `"${escaped.replace(/["\\]/g, '\\$&')}"`;
}

/** In a command's arguments, `$` would start a variable. */
const argument = (text: string): string => word(text.split('$').join('$$'));

export function systemdUnit({ command: [program, ...args], environment, user, folders }: Service): string {
  const variables = Object.entries(environment).map(([name, value]) => word(`${name}=${value}`));
  return `[Unit]
Description=deltafin server
After=network-online.target
Wants=network-online.target
RequiresMountsFor=${folders.map(word).join(' ')}

[Service]
User=${user.replaceAll('%', '%%')}
Environment=${variables.join(' ')}
ExecStart=${[word(program), ...args.map(argument)].join(' ')}
Restart=on-failure
RestartSec=${RESTART_SECONDS}
# SIGTERM makes the server answer its open requests, save its states and exit.
KillMode=mixed
TimeoutStopSec=${DRAIN_SECONDS}
# A GPU uploads at full speed only from pinned memory.
LimitMEMLOCK=infinity

[Install]
WantedBy=multi-user.target
`;
}
