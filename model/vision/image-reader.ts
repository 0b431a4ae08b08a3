// Puts the images of a rendered chat into its prompt: the markers and placeholders that stand for each one, and the
// picture whose embeddings will replace the placeholders'.
import { UserError } from '../../support/errors.js';
import type { ImagePart } from '../chat/conversation.js';
import { ChatRequestError, type PromptText, type RenderedChat } from '../chat/index.js';
import type { Tokenizer } from '../tokenizer.js';
import { openVision } from './checkpoint.js';
import type { PixelSettings } from './config.js';
import { bytesOfDataUrl } from './data-url.js';
import { readImageHeader, type ImageFile } from './decode.js';
import { chooseSize, tokensOf, type PromptImage, type Size } from './picture.js';
import { preparePicture } from './pixels.js';

export const MAX_IMAGES = 256;

const Marker = {
  begin: '<|media_begin|>',
  content: '<|media_content|>',
  pad: '<|media_pad|>',
  end: '<|media_end|>',
} as const;

/** An image whose header has been read. */
interface SizedImage {
  readonly part: ImagePart;
  readonly file: ImageFile;
  readonly resized: Size;
  readonly tokens: number;
  readonly settings: PixelSettings;
}

const imagePartsOf = ({ segments }: RenderedChat): ImagePart[] => segments.flatMap(([, , part]) => part ?? []);

export const hasImages = (rendered: RenderedChat): boolean => imagePartsOf(rendered).length > 0;

/** Makes a UserError of `work` name the request's field. */
async function blaming<Result>({ param }: ImagePart, work: () => Promise<Result>, lead = ''): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    throw error instanceof UserError ? new ChatRequestError(param, lead + error.message) : error;
  }
}

const segmentsOf = ({ file, tokens }: SizedImage): PromptText[] => [
  [Marker.begin, true],
  [`image ${file.width}x${file.height}`, false],
  [Marker.content, true],
  ...new Array<PromptText>(tokens).fill([Marker.pad, true]),
  [Marker.end, true],
];

function expanded(rendered: RenderedChat, images: readonly SizedImage[]): RenderedChat {
  let next = 0;
  const segments = rendered.segments.flatMap((segment) => (segment[2] ? segmentsOf(images[next++]) : [segment]));
  return { ...rendered, segments };
}

export class ImageReader {
  /** `maxTokens` shrinks each image further than the model's own settings would. */
  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly modelRoot: string,
    private readonly maxTokens?: number,
  ) {}

  /** The chat with its images' markers and placeholders, for counting tokens. It reads only the files' headers. */
  async expand(rendered: RenderedChat): Promise<RenderedChat> {
    return expanded(rendered, await this.readHeaders(rendered));
  }

  /** `encodeIds` runs before any image is decoded, so a prompt that it refuses as too long costs little. */
  async encode<Encoded extends { readonly ids: readonly number[] | Uint32Array }>(
    rendered: RenderedChat,
    encodeIds: (rendered: RenderedChat) => Encoded,
  ): Promise<Encoded & { readonly images?: readonly PromptImage[] }> {
    const sized = await this.readHeaders(rendered);
    if (sized.length === 0) return encodeIds(rendered);
    const encoded = encodeIds(expanded(rendered, sized));
    // Text never becomes a special token, so each of these markers belongs to an image.
    const marker = this.tokenizer.specialIds.get(Marker.content) ?? NaN;
    const images: PromptImage[] = [];
    for (const { part, file, resized, tokens, settings } of sized) {
      const position = encoded.ids.indexOf(marker, images.at(-1)?.position) + 1;
      if (position === 0) throw new UserError(`the model’s tokenizer has no ${Marker.content}, so it takes no images`);
      const decoded = await blaming(part, () => file.decode());
      images.push({ ...preparePicture(decoded, resized, settings), position, tokens });
    }
    return { ...encoded, images };
  }

  private async readHeaders(rendered: RenderedChat): Promise<SizedImage[]> {
    const parts = imagePartsOf(rendered);
    if (parts.length === 0) return [];
    if (parts.length > MAX_IMAGES) {
      throw new ChatRequestError(parts[MAX_IMAGES].param, `is past the limit of ${MAX_IMAGES} images in a request`);
    }
    const { pixels: settings } = await blaming(parts[0], () => openVision(this.modelRoot), 'is an image, but ');
    const images: SizedImage[] = [];
    for (const part of parts) {
      const file = await blaming(part, () => readImageHeader(bytesOfDataUrl(part.url)));
      const resized = chooseSize(file, settings, this.maxTokens);
      images.push({ part, file, resized, settings, tokens: tokensOf(resized, settings.patchSize) });
    }
    return images;
  }
}
