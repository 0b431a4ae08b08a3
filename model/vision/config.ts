// Reads the settings of image input: the tower's sizes from config.json, and how pixels are prepared from
// preprocessor_config.json. A setting that would call for other arithmetic is refused.
import { z } from 'zod';
import { readJsonFile } from '../../support/text-file.js';
import { MAX_CONFIG_BYTES } from '../config.js';

export const PREPROCESSOR_FILE = 'preprocessor_config.json';

/** The side of the square of patches that becomes one token. */
export const MERGE = 2;

export interface TowerConfig {
  readonly patchSize: number;
  readonly width: number;
  readonly blocks: number;
  readonly heads: number;
  readonly headSize: number;
  readonly inner: number;
  /** The size of the table of position embeddings, which is stretched over an image's patches. */
  readonly table: { readonly width: number; readonly height: number };
  /** The language model's width. */
  readonly textWidth: number;
  readonly projectorEpsilon: number;
}

export interface PixelSettings {
  readonly patchSize: number;
  readonly maxPatches: number;
  readonly maxPatchesOnSide: number;
  readonly mean: readonly number[];
  readonly deviation: readonly number[];
  /** What shows through transparent pixels. `shades` are the top left square's and its neighbours'. */
  readonly chessboard: { readonly squareSize: number; readonly shades: readonly [number, number] };
}

const size = z
  .int()
  .min(1)
  .max(1 << 20);
const only = <const Value extends string | number | boolean>(value: Value) =>
  z.literal(value, `only ${value} is supported`).optional();

const visionFields = z.object({
  patch_size: size.max(64),
  vt_hidden_size: size,
  vt_num_hidden_layers: size.max(1024),
  vt_num_attention_heads: size,
  qkv_hidden_size: size,
  vt_intermediate_size: size,
  init_pos_emb_width: size,
  init_pos_emb_height: size,
  text_hidden_size: size,
  projector_ln_eps: z.number().positive(),
  norm_type: z.literal('rmsnorm', 'only rmsnorm is supported'),
  mlp_type: only('mlp2'),
  activation_func: only('gelu_pytorch_tanh'),
  pos_emb_type: only('divided_fixed'),
  pos_emb_interpolation_mode: only('bilinear'),
  merge_type: only('sd2_tpool'),
  merge_kernel_size: z.array(only(MERGE)).length(2),
  mm_projector_type: only('patchmergerv2'),
  projector_hidden_act: only('gelu'),
  attn_bias: only(false),
  linear_bias: only(false),
  patch_embed_proj_bias: only(false),
});

const configFile = z.object({
  vision_config: visionFields
    .refine(
      (fields) => fields.qkv_hidden_size % (4 * fields.vt_num_attention_heads) === 0,
      'a head’s size must be a multiple of 4',
    )
    .nullish(),
});

/** Undefined for a model without image input. */
export function readTowerConfig(file: string): TowerConfig | undefined {
  const fields = readJsonFile(file, configFile, MAX_CONFIG_BYTES).vision_config;
  if (!fields) return undefined;
  return {
    patchSize: fields.patch_size,
    width: fields.vt_hidden_size,
    blocks: fields.vt_num_hidden_layers,
    heads: fields.vt_num_attention_heads,
    headSize: fields.qkv_hidden_size / fields.vt_num_attention_heads,
    inner: fields.vt_intermediate_size,
    table: { width: fields.init_pos_emb_width, height: fields.init_pos_emb_height },
    textWidth: fields.text_hidden_size,
    projectorEpsilon: fields.projector_ln_eps,
  };
}

/** Kimi K3's settings. They also serve an install that has the tower's weights but not the file. */
export const K3_PIXEL_SETTINGS: PixelSettings = {
  patchSize: 14,
  maxPatches: 65_536,
  maxPatchesOnSide: 512,
  mean: [0.5, 0.5, 0.5],
  deviation: [0.5, 0.5, 0.5],
  chessboard: { squareSize: 8, shades: [255, 180] },
};

const shade = z.int().min(0).max(255);

const preprocessorFile = z.object({
  media_proc_cfg: z.object({
    patch_size: size,
    in_patch_limit: size,
    patch_limit_on_one_side: size,
    image_mean: z.array(z.number()).length(3),
    image_std: z.array(z.number().positive()).length(3),
    merge_kernel_size: only(MERGE),
    fixed_output_tokens: z.null('only null is supported').optional(),
    transparent_bg_fill_stage: only('after_resize'),
    transparent_bg_config: z.object({
      pattern: only('chessboard'),
      chessboard_square_size: size,
      chessboard_square_on_top_left: z.boolean(),
      chessboard_white_value: shade,
      chessboard_gray_value: shade,
    }),
  }),
});

export function readPixelSettings(file: string): PixelSettings {
  const fields = readJsonFile(file, preprocessorFile, MAX_CONFIG_BYTES).media_proc_cfg;
  const board = fields.transparent_bg_config;
  const [white, grey] = [board.chessboard_white_value, board.chessboard_gray_value];
  return {
    patchSize: fields.patch_size,
    maxPatches: fields.in_patch_limit,
    maxPatchesOnSide: fields.patch_limit_on_one_side,
    mean: fields.image_mean,
    deviation: fields.image_std,
    chessboard: {
      squareSize: board.chessboard_square_size,
      shades: board.chessboard_square_on_top_left ? [white, grey] : [grey, white],
    },
  };
}
