const STATES = {
  restored: "Restoring",
  clean: "Clean: left as it is",
  bypass: "Bypass: raw picture",
  fault: "Fault: raw picture",
  lost: "No signal from the camera",
  offline: "No answer from the board",
};
const PERIOD_MS = 100;
const TIMEOUT_MS = 3000;

const element = (id) => document.getElementById(id);
let shownIndex = null;

async function request(path, options = {}) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

function showState(state) {
  document.body.dataset.state = state;
  element("state").textContent = STATES[state];
  element("bypass").disabled = state === "offline";
}

function showStatus({ signal, bypass, fps, frame }) {
  showState(signal ? frame.mode : "lost");
  element("bypass").setAttribute("aria-checked", bypass);
  if (!frame) return;
  element("delay").textContent = signal ? `${Math.round(frame.latency_ms)} ms` : "-";
  element("rate").textContent = signal ? `${fps.toFixed(1)} fps` : "-";
  element("dropped").textContent = frame.dropped;
  element("fault").hidden = !frame.fault;
  element("fault").textContent = frame.fault;
  const list = element("scores");
  Object.entries(frame.scores).forEach(([factor, score], place) => {
    if (!list.children[place]) list.append(element("score").content.cloneNode(true));
    const row = list.children[place];
    row.classList.toggle("active", frame.active.includes(factor));
    row.querySelector("span").textContent = factor.replace("over_", "over-").replace("_", " ");
    row.querySelector("b").textContent = score.toFixed(2);
    row.querySelector("progress").value = score;
  });
}

async function showFrames() {
  const pair = await createImageBitmap(await (await request("frame.jpg")).blob());
  ["before", "after"].forEach((id, half) => {
    const canvas = element(id);
    canvas.width = pair.width / 2;
    canvas.height = pair.height;
    canvas.getContext("2d").drawImage(pair, -half * canvas.width, 0);
  });
  pair.close();
}

// One request at a time: a slow link lowers the rate, and never builds a backlog.
async function refresh() {
  try {
    const status = await (await request("status")).json();
    showStatus(status);
    if (status.frame && status.frame.index !== shownIndex && !document.hidden) {
      await showFrames();
      shownIndex = status.frame.index;
    }
  } catch {
    showState("offline");
  }
  setTimeout(refresh, PERIOD_MS);
}

element("bypass").addEventListener("click", async () => {
  const body = JSON.stringify(element("bypass").getAttribute("aria-checked") !== "true");
  try {
    const headers = { "Content-Type": "application/json" };
    showStatus(await (await request("bypass", { method: "POST", headers, body })).json());
  } catch {
    showState("offline");
  }
});

refresh();
