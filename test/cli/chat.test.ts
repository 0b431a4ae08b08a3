import { expect, test } from '@jest/globals';
import { deltafin } from '../helpers/product.js';

test('`chat` remembers, prefills only the new message, and starts over on /new', async () => {
  const input =
    '\uFEFFMy name is Nora.\r\n\r\nWhat is my name?\r\n/new\r\nMy name is Nora.\r\n/exit\r\nNever asked\r\n';
  const { code, stdout, stderr } = await deltafin(['chat', '--stats'], { input });
  expect([code, stdout]).toEqual([0, 'Nice to meet you, Nora!\nYour name is Nora.\nNice to meet you, Nora!\n']);
  expect(stderr).toContain('I will look back for the name.');
  const turns = [...stderr.matchAll(/\[(\d+) prompt tokens, (\d+) reused, .*?; (\d+) generated/g)].map((match) =>
    match.slice(1).map(Number),
  );
  const [[firstPrompt, , firstAnswer], [, reused], [thirdPrompt]] = turns;
  expect(reused).toBeGreaterThanOrEqual(firstPrompt + firstAnswer - 1);
  expect(thirdPrompt).toBe(firstPrompt);
});

test('`chat` says when an answer is cut short, and fails on a message past the context', async () => {
  const flags = ['chat', '--reasoning-effort', 'none', '--max-new', '3', '--context', '64'];
  const { code, stdout, stderr } = await deltafin(flags, {
    input: `What is the capital of Peru?\n${'word '.repeat(100)}`,
  });
  expect([code, stdout.trim()]).toEqual([1, 'The capital of']);
  expect(stderr).toMatch(/cut short[^]*\ndeltafin: .*context/);
});
