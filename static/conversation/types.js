// The conversation's types. Only the type checker reads this file.

/** @import { Result } from "../server/types.js" */

/** @typedef {Result<"/api/runs/{run_id}/conversation">} ConversationPage */
/** @typedef {ConversationPage["messages"][number]} Message */
/** @typedef {ConversationPage["unanswered"][number]} Unanswered */
/** @typedef {Message["tools"][number]} ToolUse */
/** @typedef {Message["parts"][number]} Part */

/** @typedef {Pick<Message, "role" | "parts"> & Partial<Message>} AnyMessage A prompt's is bare. */

/** @typedef {"open" | "waiting" | "unfinished"} OpenState What a tool with no end is, by its run. */

export {};
