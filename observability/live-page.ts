// Puts the live page together as one document that loads nothing else.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../support/package-root.js';
import { builtModule } from '../support/threads.js';

// Each module comes after those that it imports. They share one scope in the page, so their top-level names must differ.
const MODULES = [
  'support/units.js',
  'observability/page/dom.js',
  'observability/page/api.js',
  'observability/page/gauges.js',
  'observability/page/chat-box.js',
  'observability/page/main.js',
];

export interface LivePage {
  readonly html: string;
  /** Allows the page's own script and style and no other. */
  readonly contentSecurityPolicy: string;
}

const asset = (name: string): string => readFileSync(join(packageRoot, 'observability/page', name), 'utf8');
const hashSource = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

// Browsers turn CRLF into LF before they hash, and a checkout may have either.
const withUnixLines = (text: string): string => text.replaceAll('\r\n', '\n');

function bundledScript(): string {
  const sources = MODULES.map((module) => readFileSync(builtModule(module), 'utf8'));
  return sources.map((source) => source.replace(/^(import|export) \{[^}]*\}[^;]*;$/gm, '')).join('\n');
}

export function buildLivePage(): LivePage {
  const style = withUnixLines(asset('style.css'));
  const script = bundledScript();
  return {
    html: asset('index.html')
      .replace('<!-- style -->', () => `<style>${style}</style>`)
      .replace('<!-- script -->', () => `<script type="module">${script}</script>`),
    contentSecurityPolicy: [
      "default-src 'none'",
      `script-src ${hashSource(script)}`,
      `style-src ${hashSource(style)}`,
      "connect-src 'self'",
      'img-src data:',
      "base-uri 'none'",
      "form-action 'none'",
      "frame-ancestors 'none'",
    ].join('; '),
  };
}
