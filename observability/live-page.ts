// Puts the live page together as one document that loads nothing else.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../support/package-root.js';
import { builtModule } from '../support/threads.js';

const STYLES = ['style.css', 'chat/chat.css', 'dashboard/dashboard.css'];

export interface LivePage {
  readonly html: string;
  /** Allows the page's own script and style and no other. */
  readonly contentSecurityPolicy: string;
}

const asset = (name: string): string => readFileSync(join(packageRoot, 'observability/page', name), 'utf8');
const hashSource = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

// Browsers turn CRLF into LF before they hash, and a checkout may have either.
const withUnixLines = (text: string): string => text.replaceAll('\r\n', '\n');

/** Inside a script element, `<!--` can hide the end tag from the parser. In `(?<!--` it is a regular expression's syntax. */
const inlineScript = (source: string): string => source.replace(/(?<!\(\?)<!--/g, '\\x3C!--');

export function buildLivePage(): LivePage {
  const style = withUnixLines(STYLES.map(asset).join(''));
  const script = withUnixLines(inlineScript(readFileSync(builtModule('observability/page/main.bundle.js'), 'utf8')));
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
      // Only the sanitiser may turn text into markup.
      "require-trusted-types-for 'script'",
      'trusted-types dompurify',
      "base-uri 'none'",
      "form-action 'none'",
      "frame-ancestors 'none'",
    ].join('; '),
  };
}
