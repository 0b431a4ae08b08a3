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

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A failed write leaves the start of a line, and a power cut leaves zeros. */
const mayBeTorn = (line: string): boolean => line.startsWith('{') || line.startsWith('\0');

/** A wide pass that continues on further lines is returned as one TraceLine. Torn lines are left out. */
export function parseTrace(
  path: string,
  text: string,
  geometry: ExpertGeometry,
  onWarning?: (message: string) => void,
): TraceLine[] {
  const schema = lineSchema(geometry);
  const trace: { step: number; layer: number; rows: number[][] }[] = [];
  const tornLines: number[] = [];
  const notJson = (line: number): UserError =>
    new UserError(`${path}, line ${line} is not JSON; a router trace has one object on each line`);
  for (const [index, padded] of text.split('\n').entries()) {
    // Trimming also drops the BOM of each file that was joined to this one.
    const line = padded.trim();
    if (line === '') continue;
    const source = `${path}, line ${index + 1}`;
    let value = parseJson(line);
    if (value === undefined) {
      if (!mayBeTorn(line)) throw notJson(index + 1);
      tornLines.push(index + 1);
      // A later run may have appended its first line straight after the torn one.
      value = parseJson(line.slice(line.lastIndexOf('{')));
      if (typeof value !== 'object') continue;
    }
    const { step, layer, ids } = checkSchema(source, value, schema);
    let last = trace.at(-1);
    if (!last || last.layer !== layer || (step !== undefined && step !== last.step)) {
      last = { step: step ?? (last ? last.step + Number(layer < last.layer) : 0), layer, rows: [] };
      trace.push(last);
    }
    for (let at = 0; at < ids.length; at += geometry.perToken) last.rows.push(ids.slice(at, at + geometry.perToken));
  }
  if (trace.length === 0) throw tornLines.length > 0 ? notJson(tornLines[0]) : new UserError(`${path} is empty`);
  if (tornLines.length > 0) {
    const others = tornLines.length > 1 ? `, as were ${tornLines.length - 1} more` : '';
    onWarning?.(`${path}, line ${tornLines[0]} is cut short, and was left out${others}`);
  }
  return trace;
}

export function readTrace(path: string, geometry: ExpertGeometry, onWarning?: (message: string) => void): TraceLine[] {
  return parseTrace(path, readTextFile(path, MAX_USAGE_BYTES), geometry, onWarning);
}
