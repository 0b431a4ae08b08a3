// Router traces: JSON lines of {"step":0,"layer":1,"ids":[…]}, with each row's experts side by side in `ids`.
import { z } from 'zod';
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { checkSchema, readTextFile } from '../../support/text-file.js';

export const MAX_USAGE_BYTES = 400_000_000;

/** What one pass chose in one layer. */
export interface TraceLine {
  readonly step: number;
  readonly layer: number;
  /** One entry per token position. */
  readonly rows: readonly (readonly number[])[];
}

function lineSchema({ firstLayer, layers, expertsPerLayer }: ExpertGeometry) {
  const lastLayer = firstLayer + layers - 1;
  const layerRule = `this model routes layers ${firstLayer} to ${lastLayer}`;
  const expertRule = `this model has experts 0 to ${expertsPerLayer - 1}`;
  const expert = z.int().min(0, expertRule).lt(expertsPerLayer, expertRule);
  return z.object({
    step: z.int().min(0).optional(),
    layer: z.int().min(firstLayer, layerRule).max(lastLayer, layerRule),
    ids: z.array(expert).min(1),
  });
}

/** A wide pass that continues on further lines is returned as one TraceLine. */
export function parseTrace(
  path: string,
  text: string,
  geometry: ExpertGeometry,
  onWarning?: (message: string) => void,
): TraceLine[] {
  const schema = lineSchema(geometry);
  const trace: { step: number; layer: number; rows: number[][] }[] = [];
  const lines = text.split('\n');
  for (const [index, padded] of lines.entries()) {
    // Trimming also drops the BOM of each file that was joined to this one.
    const line = padded.trim();
    if (line === '') continue;
    const source = `${path}, line ${index + 1}`;
    let value: unknown;
    try {
      value = JSON.parse(line);
    } catch {
      const isTorn = index === lines.length - 1 && trace.length > 0 && line.startsWith('{');
      if (!isTorn) throw new UserError(`${source} is not JSON; a router trace has one object on each line`);
      onWarning?.(`${source} is cut short, and was left out`);
      continue;
    }
    const { step, layer, ids } = checkSchema(source, value, schema);
    let last = trace.at(-1);
    if (!last || last.layer !== layer || (step !== undefined && step !== last.step)) {
      last = { step: step ?? (last ? last.step + Number(layer < last.layer) : 0), layer, rows: [] };
      trace.push(last);
    }
    for (let at = 0; at < ids.length; at += geometry.perToken) last.rows.push(ids.slice(at, at + geometry.perToken));
  }
  if (trace.length === 0) throw new UserError(`${path} is empty`);
  return trace;
}

export function readTrace(path: string, geometry: ExpertGeometry, onWarning?: (message: string) => void): TraceLine[] {
  return parseTrace(path, readTextFile(path, MAX_USAGE_BYTES), geometry, onWarning);
}
