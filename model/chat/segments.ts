// Builds a prompt's markup as segments of text. Each segment is encoded alone, and only a marker's segment may hold a
// special token, so nothing that a client sends can become one.
import { Marker } from '../stop-ids.js';
import type { ImagePart } from './conversation.js';

/** An image's segment has no text. model/vision/image-reader.ts replaces it with the image's markers. */
export type PromptText = readonly [text: string, allowSpecial: boolean, image?: ImagePart];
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

/** Joins the texts that follow each other in an element's body, as Kimi K3.1 does with the parts of one content. */
export function joinBodyTexts(segments: readonly PromptText[]): PromptText[] {
  const joined: PromptText[] = [];
  let isInBody = false;
  const isText = (segment?: PromptText): segment is PromptText => !!segment && !segment[1] && segment[0] !== '';
  for (const segment of segments) {
    const last = joined.at(-1);
    if (segment[1]) isInBody = segment[0] !== Marker.open && segment[0] !== Marker.close;
    if (isInBody && isText(segment) && isText(last)) joined[joined.length - 1] = [last[0] + segment[0], false];
    else joined.push(segment);
  }
  return joined;
}

/** A system message that the renderer adds. */
export const note = (type: string, body: string): PromptText[] => message({ role: 'system', type }, text(body));
