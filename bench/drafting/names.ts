// The names of the drafting benchmark's tasks and drafters, apart from its code so that the command line loads quickly.
export const TASK_NAMES = ['stories', 'facts', 'tools', 'copying'] as const;
export type TaskName = (typeof TASK_NAMES)[number];

export const DRAFTER_NAMES = ['ngram', 'dspark', 'qwen'] as const;
export type DrafterName = (typeof DRAFTER_NAMES)[number];
