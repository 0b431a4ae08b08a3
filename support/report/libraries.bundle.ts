// The libraries that draw charts. The build bundles them into this module, which spares an install their 62 packages.
export * as Plot from '@observablehq/plot';
export { parseHTML } from 'linkedom';
