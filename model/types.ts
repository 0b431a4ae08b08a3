// What the rest of the engine knows of a checkpoint. Layers count from 0.

export interface K3Config {
  readonly vocabulary: number;
  readonly maxPositions: number;
  readonly hidden: number;
  readonly normEpsilon: number;
  /** One entry per layer. */
  readonly attention: readonly ('kda' | 'mla')[];
  /** Layers per attention-residual block. */
  readonly blockSize: number;
  /** The first `denseLayers` layers have a plain MLP; the others are routed. */
  readonly denseLayers: number;
  readonly denseInner: number;
  readonly situ: { readonly gateCap: number; readonly upCap: number };
  readonly kda: {
    readonly heads: number;
    readonly headSize: number;
    readonly convWidth: number;
    readonly gateLowerBound: number;
  };
  readonly mla: {
    readonly heads: number;
    readonly queryRank: number;
    readonly latentRank: number;
    readonly nopeSize: number;
    /** The key channels that all heads share. K3 names them "rope" but does not rotate them. */
    readonly sharedSize: number;
    readonly valueSize: number;
  };
  /** Kimi K3.1 only: each MLA layer rates the positions so far with `heads` heads of `size`, and attends to the best `keep`. */
  readonly indexer?: { readonly heads: number; readonly size: number; readonly keep: number };
  readonly moe: {
    readonly experts: number;
    readonly perToken: number;
    readonly latent: number;
    readonly inner: number;
    readonly sharedInner: number;
    readonly scaling: number;
  };
}

/** A BF16 matrix in its losslessly packed form. */
export interface PackedLocation {
  /** Absent when no packed copy could be kept, so that the matrix is packed again each time it is loaded. */
  readonly file?: string;
  /** A multiple of 16 KiB. */
  readonly offset: number;
  readonly bytes: number;
  /** One CRC32C for each `blockBytes` of the packed bytes. The last block may be shorter. */
  readonly checksums: Uint32Array;
  readonly blockBytes: number;
}

export interface TensorLocation {
  readonly file: string;
  readonly offset: number;
  readonly bytes: number;
  readonly dtype: 'F32' | 'F16' | 'BF16' | 'I8' | 'U8';
  readonly shape: readonly number[];
  /** With dtype I8: one F16 scale per row. */
  readonly scales?: TensorLocation;
  /** The same values, packed. Where this is set, the device holds and multiplies that form. */
  readonly packed?: PackedLocation;
}

/** The non-expert tensors, by name without the `language_model.` prefix. Types and shapes have been checked. */
export type Spine = ReadonlyMap<string, TensorLocation>;

export interface Checkpoint {
  readonly root: string;
  readonly config: K3Config;
  /** A hash that tells models apart, and is the same however one model's files are laid out. */
  readonly identity: string;
  /** True for the k3-mini stand-in, wherever it lies. */
  readonly isMiniature: boolean;
  readonly spine: Spine;
  /** Where an expert's bytes start in the original shards, if this install has them. */
  locateExpert(layer: number, expert: number): { readonly file: string; readonly offset: number } | undefined;
}
