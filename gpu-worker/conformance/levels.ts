// How deep the conformance suite goes. Each level includes those before it.
export const LEVELS = ['quick', 'standard', 'full'] as const;
export type Level = (typeof LEVELS)[number];
