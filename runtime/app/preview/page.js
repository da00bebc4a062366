// Put the board's status, and the picture's age, into words.
import { board, capital, element, followStatus, named, setText } from "./board.js";
import { showControls } from "./controls.js";
import { ageMs, followPictures, picture } from "./picture.js";

const STATES = {
  connecting: "Connecting",
  restored: "Restoring",
  reduced: "Correcting light only",
  held: "Too slow: raw picture",
  partly: "Restoring in part",
  unrestored: "Not restored: raw picture",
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
  return status.state === "restored" && status.left.length ? "partly" : status.state;
}

function doing({ controls, tier }, measured) {
  const parts = [];
  if (measured?.left.length) parts.push(`still in the picture: ${measured.left.map(named).join(", ")}`);
  if (measured?.active.length) parts.push(`removing ${measured.active.map(named).join(", ")} (${tier} tier)`);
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

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const worded = ({ text, detail }) => capital(detail ? `${text}: ${detail}` : text);
const span = (seconds) => (seconds < 100 ? `${Math.ceil(seconds)} s` : `${Math.round(seconds / 60)} min`);

function pastLine(past) {
  const ago = past.ago_s < 60 ? "under a minute" : `${Math.floor(past.ago_s / 60)} min`;
  const length = past.times > 1 ? `${past.times} times, for ${span(past.total_s)} in all` : `for ${span(past.total_s)}`;
  return [worded({ ...past, text: `${past.text} ${length}, until ${ago} ago` }), "warning"];
}

function showNotices(status, state) {
  const past = status?.past_problems ?? [];
  // A recording lacks what it failed to write, and what the camera did not send.
  const gaps = past.filter(({ text }) => /recording failed|no signal/.test(text)).reduce((sum, { times }) => sum + times, 0);
  const hasGaps = gaps > 0 && status.recording !== "off";
  const recording = RECORDING[status?.recording] ?? "Recording: –";
  setText(element("recording"), hasGaps ? `${recording} (${counted(gaps, "gap")})` : recording);
  Object.assign(element("recording").dataset, { state: status?.recording ?? "", gaps: hasGaps });
  const problems = (status?.problems ?? []).filter(({ text, detail }) => detail || capital(text) !== STATES[state]);
  showList(element("problems"), problems.map((problem) => [worded(problem), problem.level]), line);
  if (status) showList(element("past"), past.map(pastLine), line); // it outlasts a lost link
  setText(element("show-status"), problems.length ? `Status: ${counted(problems.length, "problem")}` : "Status");
  element("show-status").className = problems[0]?.level ?? "";
}

function modelLine({ model, model_id, backend, device, precision }) {
  return backend ? `${model}, ID ${model_id}, in ${precision} on ${device} (${backend})` : `${model}, not opened`;
}

function outputLine({ name, kind, state, reason, dropped }) {
  const words = [reason ? `${state}, ${reason}` : state, dropped && `missed ${dropped} frames`];
  return [`${capital(kind)} ${name}: ${words.filter(Boolean).join("; ")}`, reason ? "error" : ""];
}

function show() {
  const [status, age] = [board.status, ageMs()];
  const state = stateOf(status, age);
  const frame = status?.signal ? status.frame : null;
  const measured = ["restored", "unrestored", "clean"].includes(frame?.mode) ? frame : null;
  const figures = {
    state: STATES[state],
    doing: status ? doing(status, measured) : "",
    delay: age === null ? "–" : age < 1000 ? `${10 * Math.ceil(age / 10)} ms` : `${(age / 1000).toFixed(1)} s`,
    rate: frame && status.fps ? `${status.fps.toFixed(1)} fps` : "–",
    dropped: frame ? String(frame.dropped) : "–",
    disk: typeof status?.free_disk_gb === "number" ? `${status.free_disk_gb.toFixed(1)} GB` : "–",
    model: status ? modelLine(status) : "–",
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

const PANELS = ["status", "controls"];
for (const panel of PANELS) {
  element(`show-${panel}`).addEventListener("click", () => {
    document.body.dataset.panel = panel;
    for (const each of PANELS) element(`show-${each}`).setAttribute("aria-pressed", each === panel);
  });
}
element("show-input").addEventListener("click", ({ target }) => {
  target.setAttribute("aria-pressed", document.body.classList.toggle("shows-input"));
});

board.onChange = show;
document.addEventListener("visibilitychange", show);
setInterval(show, TICK_MS);
followStatus();
followPictures(show);
