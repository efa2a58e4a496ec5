// Three linked slices of one map over the anatomy. The data come from viewer.py.
(async () => {
  const data = JSON.parse(document.getElementById("viewer-data").textContent);
  const viewer = document.getElementById("viewer");
  const mapSelect = viewer.querySelector("select");
  const readout = viewer.querySelector("output");
  const overlayToggle = viewer.querySelector("input");
  const canvases = [...viewer.querySelectorAll("canvas")];
  const { shape, voxelSizes, upsampling } = data;
  const fineShape = shape.map((size, axis) => size * upsampling[axis]);
  const MAX_CODE = 127;

  async function decompress(text, Type) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const chunks = [];
    for (let reader = stream.getReader(), part; !(part = await reader.read()).done; ) {
      chunks.push(part.value);
    }
    return new Type(await new Blob(chunks).arrayBuffer());
  }

  const background = await decompress(data.background, Uint8Array);
  const regions = await decompress(data.regions, Uint32Array);
  let inMask = 0;
  const columns = Int32Array.from(await decompress(data.mask, Uint8Array), (m) => (m ? inMask++ : -1));
  const scale = 560 / Math.max(...shape.map((size, axis) => size * voxelSizes[axis]));
  let map, codes, supported, palettes, colourBar, cursor;
  let active = canvases.length - 1;

  const getOffset = ([i, j, k], sizes = shape) => (i * sizes[1] + j) * sizes[2] + k;
  const transform = (rows, point) =>
    rows.map((row) => point.reduce((sum, value, i) => sum + value * row[i], row[3]));
  const getPlaneAxes = (axis) => [0, 1, 2].filter((other) => other !== axis);
  const formatMinus = (text) => text.replace(/^-/, "−");

  function getGrey(voxel) {
    return [background[voxel], background[voxel], background[voxel], 255];
  }

  function getColour(voxel) {
    const column = columns[voxel];
    const row = column < 0 ? 0 : 256 * supported[column] + (codes[column] & 255);
    return palettes.subarray(4 * row, 4 * row + 4);
  }

  function renderLayer(axis, pixel, sizes) {
    const [across, up] = getPlaneAxes(axis);
    const image = new ImageData(sizes[across], sizes[up]);
    const voxel = cursor.map((index, a) => Math.floor(((index + 0.5) * sizes[a]) / shape[a]));
    for (let row = 0; row < image.height; row++) {
      voxel[up] = image.height - 1 - row;
      for (let column = 0; column < image.width; column++) {
        voxel[across] = column;
        image.data.set(pixel(getOffset(voxel, sizes)), 4 * (row * image.width + column));
      }
    }
    const canvas = new OffscreenCanvas(image.width, image.height);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  function drawSlice(canvas, axis) {
    const [across, up] = getPlaneAxes(axis);
    const { width, height } = canvas;
    const context = canvas.getContext("2d");
    context.imageSmoothingEnabled = true;
    context.drawImage(renderLayer(axis, getGrey, fineShape), 0, 0, width, height);
    context.imageSmoothingEnabled = false;
    if (overlayToggle.checked) context.drawImage(renderLayer(axis, getColour, shape), 0, 0, width, height);
    context.fillStyle = "#ffffff80";
    context.fillRect(((cursor[across] + 0.5) / shape[across]) * width - 1, 0, 2, height);
    context.fillRect(0, (1 - (cursor[up] + 0.5) / shape[up]) * height - 1, width, 2);
  }

  function describeValue(code) {
    if (code === 0) return "value 0";
    const relation = Math.abs(code) < MAX_CODE ? "≈" : code > 0 ? "≥" : "≤";
    return `value ${relation} ${formatMinus(`${Number(((code * map.limit) / MAX_CODE).toPrecision(2))}`)}`;
  }

  function describeCursor() {
    const point = transform(data.affine, cursor);
    const parts = [point.map((mm, i) => `${"xyz"[i]} = ${formatMinus(`${Math.round(mm)}`)}`).join(", ")];
    const column = columns[getOffset(cursor)];
    if (column < 0) parts.push("outside the mask");
    else parts.push(describeValue(codes[column]), data.names[regions[column]]);
    return parts.filter(Boolean).join(" · ");
  }

  function drawSlices() {
    canvases.forEach((canvas, index) => drawSlice(canvas, data.axes[index]));
    canvases.forEach((canvas, index) => canvas.classList.toggle("active", index === active));
    readout.textContent = describeCursor();
  }

  function drawScale() {
    const stops = [];
    for (let start = 0; start < colourBar.length; start += 4) {
      const [red, green, blue, alpha] = colourBar.subarray(start);
      stops.push(`rgba(${red}, ${green}, ${blue}, ${alpha / 255})`);
    }
    viewer.querySelector(".bar").style.backgroundImage = `linear-gradient(to right, ${stops})`;
    const label = (textContent) => Object.assign(document.createElement("span"), { textContent });
    viewer.querySelector(".scale p").replaceChildren(...map.ticks.map(label));
    viewer.querySelectorAll(".scale > span").forEach((span, index) => {
      span.textContent = map.directionLabels[index];
    });
    viewer.querySelector(".notes").textContent = map.notes;
  }

  function moveCursor(axis, to) {
    cursor[axis] = Math.max(0, Math.min(shape[axis] - 1, to));
  }

  async function showMap(index, voxel) {
    const next = data.maps[index];
    const arrays = await Promise.all([
      decompress(next.codes, Int8Array),
      ...[next.supported, next.palettes, next.colourBar].map((text) => decompress(text, Uint8Array)),
    ]);
    [map, codes, supported, palettes, colourBar] = [next, ...arrays];
    cursor = [...(voxel ?? map.peak)];
    mapSelect.selectedIndex = index;
    drawScale();
    drawSlices();
  }

  function attachHandlers(canvas, axis) {
    const [across, up] = getPlaneAxes(axis);
    [canvas.width, canvas.height] = [across, up].map((a) => Math.ceil(scale * shape[a] * voxelSizes[a]));
    canvas.parentElement.style.flex = `${canvas.width} 1 0`;
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      moveCursor(across, Math.floor((event.offsetX / canvas.clientWidth) * shape[across]));
      moveCursor(up, Math.floor((1 - event.offsetY / canvas.clientHeight) * shape[up]));
      drawSlices();
    };
    canvas.onfocus = () => {
      active = canvases.indexOf(canvas);
      drawSlices();
    };
    canvas.onwheel = (event) => {
      if (shape[axis] > 1) stepCursor(event, axis, -Math.sign(event.deltaY));
    };
  }

  function stepCursor(event, axis, by) {
    event.preventDefault();
    moveCursor(axis, cursor[axis] + by);
    drawSlices();
  }

  viewer.onkeydown = (event) => {
    const axis = data.axes[active];
    const [across, up] = getPlaneAxes(axis);
    const keys = {
      ArrowLeft: [across, -1], ArrowRight: [across, 1],
      ArrowDown: [up, -1], ArrowUp: [up, 1],
      PageDown: [axis, -1], PageUp: [axis, 1],
    };
    if (event.key in keys && event.target !== mapSelect) stepCursor(event, ...keys[event.key]);
  };
  mapSelect.onchange = () => showMap(mapSelect.selectedIndex, cursor);
  overlayToggle.onchange = drawSlices;
  // Following a link takes the focus away, so it is given afterwards.
  const focusViewer = () => setTimeout(() => viewer.focus({ preventScroll: true }));
  document.querySelector(`nav a[href="#${viewer.closest("section").id}"]`).onclick = focusViewer;
  for (const link of document.querySelectorAll("a[data-map]")) {
    const voxel = transform(data.inverse, JSON.parse(link.dataset.point)).map(Math.round);
    link.onclick = () => showMap(Number(link.dataset.map), voxel).then(focusViewer);
  }
  canvases.forEach((canvas, index) => attachHandlers(canvas, data.axes[index]));
  await showMap(0);
})();
