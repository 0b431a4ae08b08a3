// The open chat's settings: its effort beside the message box, and the rest in a dialog.
import { find, onClick } from '../dom.js';
import { changeSettings, currentSettings, onChatsChanged } from './chats.js';

const dialog = find('#settings-dialog', HTMLDialogElement);
const effort = find('#effort', HTMLSelectElement);
const system = find('#system', HTMLTextAreaElement);
const temperature = find('#temperature', HTMLInputElement);
const maxTokens = find('#max-tokens', HTMLInputElement);

const numberIn = (input: HTMLInputElement): number | undefined =>
  input.value !== '' && input.checkValidity() ? input.valueAsNumber : undefined;

export function startSettings(): void {
  onChatsChanged(() => {
    if (effort.value !== currentSettings().effort) effort.value = currentSettings().effort;
  });
  effort.addEventListener('change', () => changeSettings({ ...currentSettings(), effort: effort.value }));
  onClick('#settings', () => {
    const settings = currentSettings();
    system.value = settings.system;
    temperature.value = String(settings.temperature ?? '');
    maxTokens.value = String(settings.maxTokens ?? '');
    dialog.showModal();
  });
  // Each change is kept as it is typed, so Escape loses nothing.
  dialog.addEventListener('input', () => {
    const numbers = { temperature: numberIn(temperature), maxTokens: numberIn(maxTokens) };
    changeSettings({ system: system.value, effort: effort.value, ...numbers });
  });
}
