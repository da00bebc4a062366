// The controls show what the board says. A press is pending until the board answers, or fails.
import { board, capital, change, element, named, setText } from "./board.js";

const DONE_MS = 1500;
const bypass = { wanted: null, pending: false, failed: false };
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
  const wanted = bypass.failed ? bypass.wanted : !board.status?.bypass;
  Object.assign(bypass, { wanted, pending: true, failed: false });
  showBypass();
  bypass.failed = await change({ bypass: wanted }).then(() => false, () => true);
  bypass.pending = false;
  showBypass();
});

function showBypass() {
  const button = element("bypass");
  const on = board.status?.bypass;
  const word = (value) => (value ? "on" : "off");
  if (on === bypass.wanted) bypass.failed = false; // it got through, and only the answer was lost
  let text = on === undefined ? "–" : `is ${word(on)}`;
  if (bypass.pending) text = `switching ${word(bypass.wanted)}…`;
  if (bypass.failed) text = "failed: press again";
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
const editing = new Set();
for (const [name, { read }] of Object.entries(FIELDS)) {
  const input = element(name);
  input.addEventListener("input", () => editing.add(name));
  input.addEventListener("blur", () => editing.delete(name));
  input.addEventListener("change", async () => {
    await send(input, { [name]: read(input.value) });
    editing.delete(name);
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
  if (controls && !element("scores").children.length) Object.keys(controls.factor).forEach(addFactor);
  for (const row of element("scores").children) {
    const score = measured?.scores[row.dataset.factor];
    row.classList.toggle("active", measured?.active.includes(row.dataset.factor) === true);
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
    if (!editing.has(name) && input.value !== text) input.value = text;
  }
}
