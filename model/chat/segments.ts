// Builds a prompt's markup as segments of text. Each segment is encoded alone, and only a marker's segment may hold a
// special token, so nothing that a client sends can become one.
import { Marker } from '../stop-ids.js';

export type PromptText = readonly [text: string, allowSpecial: boolean];
/** A tag's attributes, in order. An undefined value leaves its attribute out. */
export type Attributes = Readonly<Record<string, string | undefined>>;

export const text = (...parts: string[]): PromptText[] =>
  parts.filter((part) => part !== '').map((part) => [part, false]);

export const escapeAttribute = (value: string): string => value.replaceAll('&', '&amp;').replaceAll('"', '&quot;');

export function openTag(name: string, attributes: Attributes = {}): PromptText[] {
  const written = Object.entries(attributes).flatMap(([key, value]) =>
    value === undefined ? [] : text(` ${key}`, '="', escapeAttribute(value), '"'),
  );
  return [[Marker.open, true], [name, false], ...written, [Marker.sep, true]];
}

export const closeTag = (name: string): PromptText[] => [
  [Marker.close, true],
  [name, false],
  [Marker.sep, true],
];

export function element(name: string, attributes: Attributes, body: readonly PromptText[]): PromptText[] {
  return [...openTag(name, attributes), ...body, ...closeTag(name)];
}

export function message(attributes: Attributes, body: readonly PromptText[]): PromptText[] {
  return [...element('message', attributes, body), [Marker.endOfMessage, true]];
}

/** A system message that the renderer adds. */
export const note = (type: string, body: string): PromptText[] => message({ role: 'system', type }, text(body));
