// Packs reasoning into the opaque field that clients send back unchanged: Anthropic's `signature`, or OpenAI's
// `encrypted_content`. It is only encoded. Nothing is hidden from the client, and nothing is trusted when it returns.

// Valid base64 itself, with the format's version as its last character.
const PREFIX = 'dfn1';

export const sealReasoning = (reasoning: string): string => PREFIX + Buffer.from(reasoning).toString('base64');

/** Undefined for a value that another provider wrote. */
export const unsealReasoning = (sealed: string | undefined): string | undefined =>
  sealed?.startsWith(PREFIX) ? Buffer.from(sealed.slice(PREFIX.length), 'base64').toString() : undefined;
