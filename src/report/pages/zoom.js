for (const svg of document.querySelectorAll(".zoom > svg")) {
  const initialViewBox = svg.getAttribute("viewBox");
  const box = svg.viewBox.baseVal;
  const fullWidth = box.width;
  const toSvgPoint = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let dragOrigin = null;
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    const step = Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY * (event.deltaMode ? 0.1 : 0.003))));
    const factor = Math.min(fullWidth, Math.max(fullWidth / 4000, box.width * step)) / box.width;
    const point = toSvgPoint(event);
    box.x = point.x - (point.x - box.x) * factor;
    box.y = point.y - (point.y - box.y) * factor;
    box.width *= factor;
    box.height *= factor;
  }, { passive: false });
  svg.addEventListener("pointerdown", (event) => {
    dragOrigin = toSvgPoint(event);
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!dragOrigin) return;
    const point = toSvgPoint(event);
    box.x += dragOrigin.x - point.x;
    box.y += dragOrigin.y - point.y;
  });
  svg.addEventListener("lostpointercapture", () => (dragOrigin = null));
  svg.addEventListener("dblclick", () => svg.setAttribute("viewBox", initialViewBox));
}
