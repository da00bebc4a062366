// Fetch and draw pictures as large as the link carries in good time, and know how old they are.
import { board, element, pause } from "./board.js";

const PERIOD_MS = 100;
const TRANSFER_MS = 300;
const GIVE_UP_MS = 1500;
const MIN_SIDE = 96;
const MAX_SIDE = 1280;

export const picture = { name: "", size: null, capturedMs: null };
let side = 2 * MIN_SIDE;

export function ageMs() {
  const ofThisRun = picture.name.startsWith(board.status?.run ?? picture.name);
  // Date, unlike performance.now, goes on counting while a phone sleeps.
  return picture.capturedMs === null || !ofThisRun ? null : Math.abs(Date.now() - picture.capturedMs);
}

async function fetchAndDraw() {
  const ids = element("input").offsetParent ? ["before", "after"] : ["after"];
  const query = new URLSearchParams({ side: Math.round(side), after: picture.name });
  if (ids.length === 1) query.set("only", "output");
  const askedMs = Date.now();
  const signal = AbortSignal.timeout(Math.round(GIVE_UP_MS + 2 * board.roundTripMs));
  const response = await fetch(`frame.jpg?${query}`, { signal });
  if (response.status !== 200) return;
  // Timed from the first byte, since smaller pictures cure neither a long link nor a busy board.
  const firstByteMs = Date.now();
  const blob = await response.blob();
  resize(Date.now() - firstByteMs);
  const bitmap = await createImageBitmap(blob);
  ids.forEach((id, place) => {
    const canvas = element(id);
    canvas.width = bitmap.width / ids.length;
    canvas.height = bitmap.height;
    canvas.getContext("2d").drawImage(bitmap, -place * canvas.width, 0);
  });
  if (ids.length === 1) element("before").width += 0; // clears it, so that it is never shown stale
  bitmap.close();
  picture.name = response.headers.get("X-Frame");
  picture.size = response.headers.get("X-Size").split("x");
  const shown = element("after").width;
  const shrunk = shown < picture.size[0] ? `, at ${shown} of its ${picture.size[0]} px` : "";
  element("caption").textContent = `Output${shrunk}`;
  // The board stated the age after it was asked, so this errs on the old side, whatever the clocks.
  picture.capturedMs = askedMs - Number(response.headers.get("X-Age-Ms"));
}

function resize(transferMs) {
  const growth = Math.min(1.5, Math.sqrt(TRANSFER_MS / Math.max(transferMs, 1)));
  const { clientWidth, clientHeight } = element("after");
  const useful = Math.min(MAX_SIDE, Math.max(clientWidth, clientHeight) * devicePixelRatio);
  side = Math.max(MIN_SIDE, Math.min(side * growth, useful));
}

export async function followPictures(onDrawn) {
  for (;;) {
    const rest = pause(PERIOD_MS);
    if (board.status?.signal && !document.hidden) {
      try {
        await fetchAndDraw();
      } catch {
        side = Math.max(MIN_SIDE, side / 4);
      }
      onDrawn();
    }
    await rest;
  }
}
