// Starts the page. The build bundles this file with all that it imports.
import mathsStyles from 'temml/dist/Temml-Local.css' with { type: 'text' };
import { followAnswers } from './chat/answers.js';
import { drawChatList, startChatList } from './chat/chat-list.js';
import { loadChats, onChatsChanged } from './chat/chats.js';
import { drawComposer, startComposer } from './chat/composer.js';
import { openAddressedChat } from './chat/links.js';
import { adoptMathsStyles } from './chat/maths.js';
import { startSettings } from './chat/settings.js';
import { drawTitle, startTitle } from './chat/title.js';
import { drawTranscript } from './chat/transcript.js';
import { watchServer } from './connection.js';
import { drawDashboard } from './dashboard/dashboard.js';
import { startViews } from './views.js';

let frame = 0;

/** A hidden tab gets no animation frames, so its title is set at once. */
function drawChat(): void {
  drawTitle();
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    drawChatList();
    drawTranscript();
    drawComposer();
  });
}

adoptMathsStyles(mathsStyles);
startViews();
void watchServer(() => {
  drawDashboard();
  drawChat();
});
await loadChats();
onChatsChanged(drawChat);
onChatsChanged(followAnswers);
startChatList();
startSettings();
startTitle();
addEventListener('hashchange', () => void openAddressedChat());
void openAddressedChat();
startComposer();
