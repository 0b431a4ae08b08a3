// Checkpoints in other layouts, and damaged ones.
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readSafetensorsHeader } from '../../model/safetensors.js';
import { copyModel } from './engine.js';
import { K3_ODD, scratchFolder } from './product.js';

export function editJson(path, edit) {
  const value = JSON.parse(readFileSync(path, 'utf8'));
  edit(value);
  writeFileSync(path, JSON.stringify(value));
}

/** Changes a safetensors header, and keeps the data after it. */
export function editHeader(path, edit) {
  const bytes = readFileSync(path);
  const end = 8 + bytes.readUInt32LE();
  const header = JSON.parse(bytes.toString('utf8', 8, end));
  edit(header);
  const json = Buffer.from(JSON.stringify(header));
  bytes.writeUInt32LE(json.length);
  writeFileSync(path, Buffer.concat([bytes.subarray(0, 8), json, bytes.subarray(end)]));
}

export const bytesOf = ({ file, offset, bytes }) =>
  Uint8Array.from(readFileSync(file).subarray(offset, offset + bytes));

/** The spine of `checkpoint` with one file per tensor, as upstream installs it. */
export function residentCopy(checkpoint) {
  const root = scratchFolder();
  cpSync(checkpoint.root, join(root, 'k3-meta'), { recursive: true, filter: (path) => !path.includes('safetensors') });
  mkdirSync(join(root, 'k3-resident/tensors'), { recursive: true });
  for (const [name, tensor] of checkpoint.spine) {
    writeFileSync(join(root, 'k3-resident/tensors', `language_model.${name}`), bytesOf(tensor));
  }
  return root;
}

export const DSPARK_MINI = join(K3_ODD, '../dspark-mini');
export const QWEN_MINI = join(K3_ODD, '../qwen3-mini');

/** A copy of a drafter in which every value of the named tensors is the BF16 `code`. */
export async function drafterWith(source, names, code) {
  const folder = copyModel(source);
  const file = join(folder, 'model.safetensors');
  const [{ tensors }, content] = [await readSafetensorsHeader(file), readFileSync(file)];
  for (const { offset, bytes } of names.map((name) => tensors.get(name))) {
    content.fill(Uint8Array.of(code & 255, code >> 8), offset, offset + bytes);
  }
  writeFileSync(file, content);
  return folder;
}
