// Put the board's status, and the picture's age, into words.
import { board, capital, element, followStatus, named, setText } from "./board.js";
import { showControls } from "./controls.js";
import { ageMs, followPictures, picture } from "./picture.js";

const STATES = {
  connecting: "Connecting",
  restored: "Restoring",
  reduced: "Correcting light only",
  held: "Too slow: raw picture",
  left: "Left as it is",
  clean: "Clean: left as it is",
  bypass: "Bypass: raw picture",
  fault: "Fault: raw picture",
  lost: "No signal from the camera",
  stalled: "Waiting for the restorer",
  offline: "No answer from the board",
  old: "The picture is not live",
};
const RECORDING = {
  recording: "Recording",
  waiting: "Not recording: waiting for frames",
  failed: "Recording failed",
  off: "Not recording",
};
const OLD_MS = 2000;
const TICK_MS = 200;

function stateOf(status, age) {
  if (!status) return board.asked ? "offline" : "connecting";
  if (!status.signal) return status.state;
  if (age === null || age > OLD_MS) return "old";
  if (status.fallen_back) return status.tier ? "reduced" : "held";
  // With a control holding it back, an untouched picture need not be a clean one.
  const { factor, strength, tier } = status.controls;
  const heldBack = strength === 0 || tier === "tone" || Object.values(factor).includes("off");
  return status.state === "clean" && heldBack ? "left" : status.state;
}

function doing({ controls, tier }, measured) {
  const parts = [];
  if (measured?.active.length) parts.push(`${measured.active.map(named).join(", ")} (${tier} tier)`);
  const off = Object.keys(controls.factor).filter((factor) => controls.factor[factor] === "off");
  if (measured && off.length) parts.push(`off: ${off.map(named).join(", ")}`);
  if (measured && controls.strength < 1) parts.push(`strength ${controls.strength.toFixed(2)}`);
  return parts.map(capital).join(". ");
}

// Rebuilt only on a change, so that the reader's place in it is kept.
function showList(list, items, make) {
  const key = JSON.stringify(items);
  if (list.dataset.key !== key) list.replaceChildren(...items.map(make));
  list.dataset.key = key;
}

function line([textContent, className]) {
  return Object.assign(document.createElement("li"), { textContent, className });
}

function outline([x, y, width, height]) {
  const shape = document.createElementNS(element("regions").namespaceURI, "rect");
  for (const pair of Object.entries({ x, y, width, height })) shape.setAttribute(...pair);
  return shape;
}

function showNotices(status, state) {
  const problems = [...(status?.problems ?? [])];
  // The headline and the recording's line say their own problem; each need only add the reason.
  const failure = problems.findIndex(({ text }) => text.endsWith("recording failed"));
  const worded = ({ text, detail }) => capital(detail ? `${text}: ${detail}` : text);
  const recording = failure < 0 ? RECORDING[status?.recording] : worded(...problems.splice(failure, 1));
  setText(element("recording"), recording ?? "Recording: –");
  element("recording").dataset.state = status?.recording ?? "";
  const lines = problems
    .filter(({ text, detail }) => detail || capital(text) !== STATES[state])
    .map((problem) => [worded(problem), problem.level]);
  showList(element("problems"), lines, line);
}

function outputLine({ name, kind, state, reason, dropped }) {
  const words = [reason ? `${state}, ${reason}` : state, dropped && `missed ${dropped} frames`];
  return [`${capital(kind)} ${name}: ${words.filter(Boolean).join("; ")}`, reason ? "error" : ""];
}

function show() {
  const [status, age] = [board.status, ageMs()];
  const state = stateOf(status, age);
  const frame = status?.signal ? status.frame : null;
  const measured = ["restored", "clean"].includes(frame?.mode) ? frame : null;
  const figures = {
    state: STATES[state],
    doing: status ? doing(status, measured) : "",
    delay: age === null ? "–" : age < 1000 ? `${10 * Math.ceil(age / 10)} ms` : `${(age / 1000).toFixed(1)} s`,
    rate: frame && status.fps ? `${status.fps.toFixed(1)} fps` : "–",
    dropped: frame ? String(frame.dropped) : "–",
    disk: typeof status?.free_disk_gb === "number" ? `${status.free_disk_gb.toFixed(1)} GB` : "–",
    model: status ? `${status.model}, ${status.backend ? `on ${status.backend}` : "not opened"}` : "–",
  };
  for (const [id, text] of Object.entries(figures)) setText(element(id), text);
  document.body.dataset.state = state;
  document.body.dataset.fresh = Boolean(frame) && state !== "old";
  showNotices(status, state);
  const outputs = status?.outputs.map(outputLine) ?? [["–", ""]];
  showList(element("outputs"), outputs.length ? outputs : [["None but this page", ""]], line);
  if (picture.size) element("regions").setAttribute("viewBox", `0 0 ${picture.size.join(" ")}`);
  showList(element("regions"), (picture.size && status?.controls.protect) || [], outline);
  showControls(measured);
}

board.onChange = show;
document.addEventListener("visibilitychange", show);
setInterval(show, TICK_MS);
followStatus();
followPictures(show);
