// The message box, with its attached images. What is typed stays there until it is sent, even across a reload.
import { button, find, make, onClick } from '../dom.js';
import { announce, notify } from '../notices.js';
import { ask } from './answers.js';
import { shownTurns } from './chats.js';
import { readImage, thumbnail } from './images.js';
import { isUnderWay } from './records.js';

const DRAFT_ITEM = 'deltafin-draft';
const form = find('#composer', HTMLFormElement);
const box = find('#message', HTMLTextAreaElement);
const picker = find('#files', HTMLInputElement);
let images: string[] = [];

const isBusy = (): boolean =>
  shownTurns().some(({ answer }, at, { length }) => at === length - 1 && isUnderWay(answer));

function setImages(next: string[]): void {
  images = next;
  const items = images.map((image, index) => {
    const remove = (): void => {
      setImages(images.toSpliced(index, 1));
      box.focus();
    };
    return make('li', '', thumbnail(image, index), button('×', remove, `Remove attachment ${index + 1}`));
  });
  find('#attachments', HTMLElement).replaceChildren(...items);
}

async function attach(files: readonly File[]): Promise<void> {
  for (const file of files) {
    try {
      const image = await readImage(file);
      setImages([...images, image]);
      announce(`Attached ${file.name}.`);
    } catch (error) {
      notify((error as Error).message);
    }
  }
}

function saveDraft(): void {
  try {
    sessionStorage.setItem(DRAFT_ITEM, box.value);
  } catch {
    sessionStorage.removeItem(DRAFT_ITEM); // It is too long for the browser's quota.
  }
}

function send(event: Event): void {
  event.preventDefault();
  if (box.value.trim() === '' && images.length === 0) return;
  if (isBusy()) {
    announce('Wait for the answer, or stop it first.');
    return;
  }
  ask(shownTurns().at(-1)?.id, { text: box.value, images });
  box.value = '';
  saveDraft();
  setImages([]);
}

export function drawComposer(): void {
  find('#send', HTMLElement).ariaDisabled = String(isBusy());
}

export function startComposer(): void {
  box.value = sessionStorage.getItem(DRAFT_ITEM) ?? '';
  box.disabled = false;
  if (matchMedia('(pointer: fine)').matches) box.focus();
  form.addEventListener('submit', send);
  box.addEventListener('input', saveDraft);
  box.addEventListener('keydown', (event) => {
    // A touch keyboard has no Shift+Enter, so there Enter starts a new line.
    const sends = event.key === 'Enter' && !event.shiftKey && !matchMedia('(pointer: coarse)').matches;
    if (sends && !event.isComposing) send(event);
  });
  box.addEventListener('paste', ({ clipboardData }) => {
    // Office programs put a picture of copied text beside the text.
    if (!clipboardData?.types.includes('text/rtf')) void attach([...(clipboardData?.files ?? [])]);
  });
  onClick('#attach', () => picker.click());
  picker.addEventListener('change', () => {
    void attach([...(picker.files ?? [])]);
    picker.value = '';
  });
  addEventListener('dragover', (event) => event.dataTransfer?.types.includes('Files') && event.preventDefault());
  addEventListener('drop', (event) => {
    const files = [...(event.dataTransfer?.files ?? [])];
    if (files.length > 0) event.preventDefault();
    void attach(files);
  });
}
