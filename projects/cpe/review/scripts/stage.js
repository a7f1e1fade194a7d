// The picture and the boxes over it, zoomed and panned. "Screen" means CSS pixels from the stage's corner.

const MARGIN = 18; // round the whole picture, so that a drag can start beyond its border
const LARGEST_SCALE = 24;
const LABEL_HEIGHT = 18;
const CROWD = 12; // with more boxes than this, a box is named only if its label is no wider than it

const stage = $("stage");
const pen = $("overlay").getContext("2d");
const view = { scale: 1, x: 0, y: 0, zoomed: false }; // screen = scale * image + (x, y)
let redrawRequested = false;

const toImage = ({ x, y }) => ({ x: (x - view.x) / view.scale, y: (y - view.y) / view.scale });
const stageCentre = () => ({ x: stage.clientWidth / 2, y: stage.clientHeight / 2 });

function toScreen({ x1, y1, x2, y2 }) {
  const { scale, x, y } = view;
  return { x1: x1 * scale + x, y1: y1 * scale + y, x2: x2 * scale + x, y2: y2 * scale + y };
}

function scaleToFit(width, height) {
  const room = (side) => Math.max(side - 2 * MARGIN, 1);
  return Math.min(room(stage.clientWidth) / width, room(stage.clientHeight) / height);
}

// Put `imagePoint` at `screenPoint`, as nearly as the picture's borders allow.
function setView(scale, imagePoint, screenPoint) {
  const { width, height } = editor.image;
  const smallest = scaleToFit(width, height);
  view.scale = clamp(scale, smallest, Math.max(LARGEST_SCALE, smallest));
  view.zoomed = view.scale > smallest;
  const offset = (axis, side, room) => {
    const spare = room - side * view.scale;
    if (!view.zoomed) return spare / 2;
    const wanted = screenPoint[axis] - imagePoint[axis] * view.scale;
    const [start, end] = [4 * MARGIN, spare - 4 * MARGIN];
    return clamp(wanted, Math.min(start, end, spare / 2), Math.max(start, end, spare / 2));
  };
  view.x = offset("x", width, stage.clientWidth);
  view.y = offset("y", height, stage.clientHeight);
  const place = { left: view.x, top: view.y, width: width * view.scale, height: height * view.scale };
  for (const [name, pixels] of Object.entries(place)) $("picture").style[name] = `${pixels}px`;
  redraw();
}

const zoomToFit = () => setView(0);
const zoomBy = (factor, at = stageCentre()) => setView(view.scale * factor, toImage(at), at);
const panBy = (dx, dy) => setView(view.scale, toImage({ x: 0, y: 0 }), { x: dx, y: dy });

function zoomToBox(box) {
  setView(scaleToFit(box.x2 - box.x1, box.y2 - box.y1) / 2, centre(box), stageCentre());
}

function reveal(box) {
  const whole = { x1: 0, y1: 0, x2: stage.clientWidth, y2: stage.clientHeight };
  if (depth(whole, centre(toScreen(box))) < 0) setView(view.scale, centre(box), stageCentre());
}

function showPicture() {
  $("picture").src = editor.image.picture;
  zoomToFit();
}

function redraw() {
  if (!redrawRequested) requestAnimationFrame(draw);
  redrawRequested = true;
}

function draw() {
  redrawRequested = false;
  pen.canvas.width = Math.round(stage.clientWidth * devicePixelRatio);
  pen.canvas.height = Math.round(stage.clientHeight * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);

  const { image, selected, hovered, hideBoxes } = editor;
  const active = drag?.box ?? selectedBox();
  const others = hideBoxes ? [] : image.boxes.filter((_, index) => index !== selected);
  const pointed = hovered === selected ? undefined : image.boxes[hovered];
  if (cursor && !cursor.onSelected) drawCrosshair(cursor);
  for (const box of others) drawBox(box, 2);
  if (pointed) drawBox(pointed, 3, 0.16);
  if (active) drawBox(active, 3);
  if (review.classes.length > 1) drawLabels(others, [active, pointed].filter(Boolean));
  if (active) drawHandles(active);
}

function drawBox(box, lineWidth, fillOpacity = 0) {
  const { x1, y1, x2, y2 } = toScreen(box);
  pen.save();
  // The dark rim keeps a line visible on any background.
  for (const [colour, width] of [["#0007", lineWidth + 2], [colourOf(box.label), lineWidth]]) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width }).strokeRect(x1, y1, x2 - x1, y2 - y1);
  }
  Object.assign(pen, { fillStyle: colourOf(box.label), globalAlpha: fillOpacity });
  pen.fillRect(x1, y1, x2 - x1, y2 - y1);
  pen.restore();
}

// Labels that would cover each other stand side by side, which shows when two boxes hold one object.
function drawLabels(others, inHand) {
  Object.assign(pen, { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  const taken = [];
  for (const box of new Set([...inHand, ...others])) {
    const onScreen = toScreen(box);
    if (!overlap(onScreen, { x1: 0, y1: 0, x2: stage.clientWidth, y2: stage.clientHeight })) continue;
    const letters = [...review.classes[box.label]];
    const text = letters.length > 28 ? `${letters.slice(0, 27).join("")}…` : letters.join("");
    const width = pen.measureText(text).width + 10;
    let x1 = clamp(onScreen.x1 - 1, 0, stage.clientWidth - width);
    const y1 = Math.max(onScreen.y1 - LABEL_HEIGHT, 0);
    const place = () => ({ x1, y1, x2: x1 + width, y2: y1 + LABEL_HEIGHT });
    for (let other; (other = taken.find((each) => overlap(place(), each))); ) x1 = other.x2 + 1;
    const needed = others.length > CROWD ? width : 0;
    const hasTwin = () => editor.image.boxes.some((other) => other !== box && coincide(box, other));
    if (x1 + needed > onScreen.x2 && !inHand.includes(box) && !hasTwin()) continue;
    taken.push(place());
    pen.fillStyle = colourOf(box.label);
    pen.fillRect(x1, y1, width, LABEL_HEIGHT);
    pen.fillStyle = "#000";
    pen.fillText(text, x1 + 5, y1 + LABEL_HEIGHT / 2 + 1);
  }
}

function drawHandles(box) {
  const { x1, y1, x2, y2 } = toScreen(box);
  const stops = (low, high) => (high - low < 48 ? [low, high] : [low, (low + high) / 2, high]);
  const half = Math.min(x2 - x1, y2 - y1) < 24 ? 2.5 : 4;
  Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 1 });
  for (const x of stops(x1, x2)) {
    for (const y of stops(y1, y2)) {
      if (x !== x1 && x !== x2 && y !== y1 && y !== y2) continue;
      pen.fillRect(x - half, y - half, 2 * half, 2 * half);
      pen.strokeRect(x - half, y - half, 2 * half, 2 * half);
    }
  }
}

// Guides, for lining a corner up with an object's outermost points
function drawCrosshair({ x, y }) {
  for (const [colour, shift] of [["#0004", 1], ["#fff7", 0]]) {
    pen.fillStyle = colour;
    pen.fillRect(Math.floor(x) + shift, 0, 1, stage.clientHeight);
    pen.fillRect(0, Math.floor(y) + shift, stage.clientWidth, 1);
  }
}

new ResizeObserver(() => (view.zoomed ? panBy(0, 0) : zoomToFit())).observe(stage);
