// The controls show what the board says. A press is pending until the board answers, or fails.
import { board, capital, change, element, named, setText } from "./board.js";

const DONE_MS = 1500;
const LOST_MS = 15000;
const DRAG_PX = 10;
const bypass = { wanted: null, pending: false, failed: false, awayMs: 0 };
let answerTimer;

function answer(text, failed = false) {
  const line = element("answer");
  clearTimeout(answerTimer);
  Object.assign(line, { hidden: false, textContent: text, className: failed ? "error" : "" });
  answerTimer = setTimeout(() => (line.hidden = true), failed ? 6 * DONE_MS : DONE_MS);
}

async function send(control, changes) {
  control.setAttribute("aria-busy", true);
  try {
    await change(changes);
    answer("Done");
  } catch (error) {
    answer(capital(error.message), true);
  }
  control.removeAttribute("aria-busy");
}

element("bypass").addEventListener("click", async () => {
  if (bypass.pending) return;
  const wanted = !board.status?.bypass; // with no word from the board, the raw picture
  Object.assign(bypass, { wanted, pending: true, failed: false });
  showBypass();
  bypass.failed = await change({ bypass: wanted }).then(() => false, () => true);
  Object.assign(bypass, { pending: false, awayMs: Date.now() });
  showBypass();
});

function showBypass() {
  const button = element("bypass");
  const on = board.status?.bypass;
  const word = (value) => (value ? "on" : "off");
  if (on === bypass.wanted) bypass.failed = false; // it got through, and only the answer was lost
  if (on === undefined) bypass.awayMs = Date.now();
  if (Date.now() - bypass.awayMs > LOST_MS) bypass.failed = false;
  let text = on === undefined ? "unknown" : `is ${word(on)}`;
  if (bypass.pending) text = `switching ${word(bypass.wanted)}…`;
  if (bypass.failed) text = on === undefined ? "unknown: press unanswered" : `is still ${word(on)}: press failed`;
  button.setAttribute("aria-checked", on === true);
  button.setAttribute("aria-busy", bypass.pending);
  button.dataset.failed = bypass.failed;
  setText(button.querySelector("small"), text);
}

function onChoice(group, changesFor) {
  for (const button of group.children) {
    button.addEventListener("click", () => send(button, changesFor(button.value)));
  }
}

function showChoice(group, value) {
  for (const button of group.children) button.setAttribute("aria-pressed", button.value === value);
}

const FIELDS = {
  strength: { read: (text) => text, show: String },
  min_fps: { read: (text) => text, show: String },
  protect: {
    read: (text) => text.replace(/\s*,\s*/g, ",").split(/[\s;]+/).filter(Boolean),
    show: (regions) => regions.join("  "),
  },
};
// A field holds a value that is not the board's only while it is marked as busy.
const isDraft = (input) => input.getAttribute("aria-busy") === "true";
const markDraft = (input, draft) => input.setAttribute("aria-busy", draft);
const submit = (input) => send(input, { [input.id]: FIELDS[input.id].read(input.value) });
for (const input of Object.keys(FIELDS).map(element)) {
  input.addEventListener("input", () => markDraft(input, true));
  input.addEventListener("change", () => submit(input));
  input.addEventListener("blur", () => markDraft(input, false));
}

// A mouse sets the strength where it is pressed. A finger must first move sideways.
const [slider, strength] = [element("slider"), element("strength")];
let grip = null;
function drag({ pointerType, clientX, clientY }) {
  if (!grip || strength.matches(":disabled")) return;
  const [across, down] = [Math.abs(clientX - grip.x), Math.abs(clientY - grip.y)];
  grip.held ||= pointerType === "mouse" || across > Math.max(DRAG_PX, 2 * down);
  if (!grip.held) return;
  const { left, width } = strength.getBoundingClientRect();
  strength.value = Math.round((20 * (clientX - left)) / width) / 20;
  markDraft(strength, true);
}
slider.addEventListener("pointerdown", (event) => {
  if (event.button || event.target !== slider) return;
  grip = { x: event.clientX, y: event.clientY, held: false };
  slider.setPointerCapture(event.pointerId);
  drag(event);
});
slider.addEventListener("pointermove", drag);
for (const ending of ["pointerup", "pointercancel"]) {
  slider.addEventListener(ending, () => {
    if (grip?.held && ending === "pointerup") submit(strength);
    else markDraft(strength, false);
    grip = null;
  });
}
onChoice(element("tier"), (tier) => ({ tier }));

function addFactor(factor) {
  const row = element("score").content.firstElementChild.cloneNode(true);
  row.dataset.factor = factor;
  row.querySelector("span").textContent = capital(named(factor));
  row.querySelector(".choice").setAttribute("aria-label", named(factor));
  onChoice(row.querySelector(".choice"), (value) => ({ factor: { [factor]: value } }));
  element("scores").append(row);
}

// `measured` is the frame whose scores are current, if there is one.
export function showControls(measured) {
  const controls = board.status?.controls;
  showBypass();
  element("settable").disabled = !controls;
  if (controls && !element("scores").children.length) Object.keys(controls.factor).forEach(addFactor);
  for (const row of element("scores").children) {
    const score = measured?.scores[row.dataset.factor];
    row.classList.toggle("active", measured?.active.includes(row.dataset.factor) === true);
    row.classList.toggle("left", measured?.left.includes(row.dataset.factor) === true);
    setText(row.querySelector("b"), score?.toFixed(2) ?? "–");
    row.querySelector("progress").value = score ?? 0;
    showChoice(row.querySelector(".choice"), controls?.factor[row.dataset.factor]);
  }
  showChoice(element("tier"), controls?.tier);
  for (const button of element("tier").children) {
    button.disabled = !["auto", ...(board.status?.tiers ?? [])].includes(button.value);
  }
  setText(element("strength-value"), controls?.strength.toFixed(2) ?? "–");
  for (const [name, { show }] of Object.entries(FIELDS)) {
    const [input, text] = [element(name), controls ? show(controls[name]) : ""];
    if (!controls) markDraft(input, false);
    if (!isDraft(input) && input.value !== text) input.value = text;
  }
}
