// The line between a figure's input and its restored picture follows a drag or the arrow keys.
for (const halves of document.querySelectorAll(".halves")) {
  const moveTo = (percent) => {
    halves.setAttribute("aria-valuenow", Math.round(Math.min(100, Math.max(0, percent))));
    halves.style.setProperty("--split", `${halves.getAttribute("aria-valuenow")}%`);
  };
  let start;
  halves.onpointerdown = (event) => {
    start = event;
    halves.setPointerCapture(event.pointerId);
  };
  halves.onpointermove = ({ pointerId, clientX, clientY }) => {
    if (!halves.hasPointerCapture(pointerId)) return;
    // A finger that sets off up or down is scrolling.
    if (start && Math.abs(clientX - start.clientX) <= Math.abs(clientY - start.clientY)) return;
    start = null;
    const { left, width } = halves.getBoundingClientRect();
    moveTo((100 * (clientX - left)) / width);
  };
  halves.onkeydown = (event) => {
    const step = { ArrowLeft: -5, ArrowRight: 5, Home: -100, End: 100 }[event.key];
    if (!step) return;
    event.preventDefault();
    moveTo(Number(halves.getAttribute("aria-valuenow")) + step);
  };
}
