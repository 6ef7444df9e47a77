{
  const [canvas, programSelect, readout] = ["phases", "program", "heater"].map((id) => document.getElementById(id));
  // A phase is an angle, so the colour scale is cyclic.
  const getColour = (turns) => `oklch(${0.66 - 0.2 * Math.cos(2 * Math.PI * turns)} 0.13 ${265 + 360 * turns})`;
  const stops = Array.from({ length: 13 }, (_, step) => getColour(step / 12));
  document.querySelector("#legend span").style.background = `linear-gradient(to right, ${stops})`;

  // Each heater's cell, in units of half a column and one mode.
  const titles = [];
  let [left, stage] = [-2, []];
  const cells = phaseData.heaters.map(([section, column, mode, role]) => {
    if (section !== stage[0] || column !== stage[1]) left += 2.3;
    if (section !== stage[0]) titles.push([section.toUpperCase(), (left += stage.length ? 1.5 : 0)]);
    stage = [section, column];
    if (role === "twiddle") return [left, mode, 2, 1.9];
    if (role === "plus" || role === "minus") return [left + (role === "minus"), mode, 1, 0.9];
    const isInMzi = role !== "out" && section !== "s";
    return isInMzi ? [left + (role === "theta"), mode, 1, 1.9] : [left, mode, 2, 0.9];
  });
  const modeCount = cells.reduce((count, [, mode]) => Math.max(count, mode + 1), 0);
  const unit = Math.min(22, 1080 / (left + 2));
  const [top, rowHeight] = [22, Math.min(22, 1.3 * unit)];
  const [width, height] = [unit * (left + 2), top + rowHeight * modeCount];
  [canvas.width, canvas.height, canvas.style.width] = [2 * width, 2 * height, `${width}px`];

  const computePhase = (code) => phaseData.radiansPerSquare * code * code;
  const drawPhaseMap = () => {
    const context = canvas.getContext("2d");
    context.setTransform(2, 0, 0, 2, 0, 0);
    context.clearRect(0, 0, width, height);
    [context.font, context.fillStyle] = ["600 14px system-ui", getComputedStyle(canvas).color];
    for (const [title, x] of titles) context.fillText(title, unit * x, 15);
    phaseData.programs[programSelect.selectedIndex][1].forEach((code, heater) => {
      const [x, y, w, h] = cells[heater];
      context.fillStyle = getColour(computePhase(code) / (2 * Math.PI));
      context.fillRect(unit * x, top + rowHeight * y, unit * w, rowHeight * h);
    });
    document.getElementById("layer").textContent = programSelect.selectedOptions[0].parentNode.label;
  };
  canvas.addEventListener("pointermove", (event) => {
    const scale = width / canvas.clientWidth;
    const [px, py] = [(event.offsetX * scale) / unit, (event.offsetY * scale - top) / rowHeight];
    const heater = cells.findIndex(([x, y, w, h]) => px >= x && px < x + w && py >= y && py < y + h);
    if (heater < 0) return;
    const [core, codes] = phaseData.programs[programSelect.selectedIndex];
    const [[section, column, mode, role], code] = [phaseData.heaters[heater], codes[heater]];
    const [volts, radians] = [phaseData.voltsPerCode * code, computePhase(code)].map((value) => value.toFixed(3));
    readout.textContent = `c${core}_${section}${column}_m${mode}_${role}: code ${code}, ${volts} V, ${radians} rad`;
  });
  programSelect.addEventListener("input", drawPhaseMap);
  drawPhaseMap();
}
