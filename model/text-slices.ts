// Cuts long text where Moonshot's tokenizer does, since no token spans such a cut: into blocks, and inside long runs of
// spaces or of other characters. Lengths count code points.

const BLOCK_LENGTH = 400_000;
const RUN_LENGTH = 25_000;

/** Python's `isspace`. */
function isSpace(point: number): boolean {
  if (point < 0x80) return (point >= 0x1c && point <= 0x20) || (point >= 0x09 && point <= 0x0d);
  return point <= 0x3000 && /\p{White_Space}/u.test(String.fromCharCode(point));
}

export function* textSlices(text: string): Generator<string> {
  let start = 0;
  if (text.length > RUN_LENGTH) {
    let [inBlock, inRun, runIsSpace] = [0, 0, false];
    for (let at = 0; at < text.length; inBlock++, inRun++) {
      const point = text.codePointAt(at) ?? 0;
      if (isSpace(point) !== runIsSpace) [inRun, runIsSpace] = [0, !runIsSpace];
      if (inBlock === BLOCK_LENGTH || inRun === RUN_LENGTH) {
        yield text.slice(start, at);
        [start, inRun] = [at, 0];
        inBlock %= BLOCK_LENGTH;
      }
      at += point > 0xffff ? 2 : 1;
    }
  }
  if (start < text.length) yield text.slice(start);
}
