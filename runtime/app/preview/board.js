// What the page last heard from the board, and the requests that change it.
const PERIOD_MS = 400;
const TIMEOUT_MS = 3000;
const CHANGE_TIMEOUT_MS = 5000;

export const board = {
  status: null, // null whenever the board is not answering
  asked: false,
  roundTripMs: 0,
  onChange: () => {},
};
export const element = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const named = (factor) => factor.replace("over_", "over-").replace("_", " ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text; // else a screen reader says it again
}

let changedMs = 0;
let lastHeard = null; // the board's run, and how far its clock is ahead of ours

function hear(status) {
  if (status) lastHeard = { run: status.run, aheadMs: status.clock_ms - Date.now() };
  board.status = status;
  board.asked = true;
  board.onChange();
}

// One request at a time: a slow link lowers the rate, and never builds a backlog.
export async function followStatus() {
  for (;;) {
    const askedMs = performance.now();
    let status = null;
    try {
      const response = await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) });
      status = await response.json();
      board.roundTripMs = performance.now() - askedMs;
    } catch {
      // The page says that there is no answer.
    }
    if (askedMs > changedMs) hear(status); // an older answer would undo a change on the screen
    await pause(PERIOD_MS);
  }
}

// Throws an error whose message is for the pilot.
export async function change(controls) {
  const headers = { "Content-Type": "application/json" };
  // Once the page has given up on a change, the board must not make it.
  if (lastHeard) headers["X-Deadline"] = `${lastHeard.run} ${Date.now() + lastHeard.aheadMs + CHANGE_TIMEOUT_MS}`;
  let response, body;
  try {
    response = await fetch("controls", {
      method: "POST",
      headers,
      body: JSON.stringify(controls),
      signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS),
    });
    body = await response.json();
  } catch {
    throw new Error("no answer from the board");
  }
  if (!response.ok) throw new Error(body.error);
  changedMs = performance.now();
  hear(body);
}
