// Starts the slowest test files first, so that no core is left idle at the end. Jest knows which they are only once it
// has run them; before that it goes by their size, and those that install or compile are short.
import Sequencer from '@jest/test-sequencer';

const SLOW = /\/test\/(setup|native|bench|vision)\/|exactness|page\.test|-server\.test/;

export default class SlowFirst extends Sequencer {
  async sort(tests) {
    const sorted = await super.sort(tests);
    return [...sorted.filter(({ path }) => SLOW.test(path)), ...sorted.filter(({ path }) => !SLOW.test(path))];
  }
}
