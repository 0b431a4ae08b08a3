// Sees to it that a prefix which many requests share is prefilled once. The first of them, the leader, saves its state
// where they part. The others wait for that, usually for one pass, and then open from it.
import { commonLength } from './saved-state/prefix.js';
import { MIN_SHARED_TOKENS } from './saved-state/save-points.js';
import type { Sequence } from './sequence.js';

export class SharedPrefixes {
  /** For each sequence that has waited, the leader that it last waited for. */
  private readonly leaders = new WeakMap<Sequence, Sequence>();

  /** Whether one of the `open` sequences is about to prefill enough of `follower`'s prompt. It is then told to save it. */
  mustWait(follower: Sequence, open: readonly Sequence[]): boolean {
    if (follower.scoring) return false;
    const earlier = this.leaders.get(follower);
    for (const leader of open) {
      if (leader.isDecoding || leader.scoring) continue;
      // If a new leader could not open from the last one's state, that had no room, and waiting again would not help.
      if (earlier && earlier !== leader && leader.prefill.from < earlier.sharedLength) continue;
      const shared = Math.min(commonLength(leader.key, follower.key), follower.ids.length - 1);
      if (shared < leader.consumed + MIN_SHARED_TOKENS) continue;
      // One state serves all its followers. Those that have more in common find that out among themselves next.
      leader.sharedLength = leader.sharedLength > leader.consumed ? Math.min(leader.sharedLength, shared) : shared;
      this.leaders.set(follower, leader);
      return true;
    }
    return false;
  }
}
