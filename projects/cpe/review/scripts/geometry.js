// Boxes are {label, x1, y1, x2, y2} in pixels of the upright original. They are replaced, never changed.

const SMALLEST_BOX = 1;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = (box) => (box.x2 - box.x1) * (box.y2 - box.y1);
const centre = (box) => ({ x: (box.x1 + box.x2) / 2, y: (box.y1 + box.y2) / 2 });
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const overlap = (a, b) => a.x1 < b.x2 && b.x1 < a.x2 && a.y1 < b.y2 && b.y1 < a.y2;
const isTooSmall = (box) => Math.min(box.x2 - box.x1, box.y2 - box.y1) < SMALLEST_BOX;

// Whether one box all but hides the other
function coincide(a, b) {
  const slack = Math.min(a.x2 - a.x1, a.y2 - a.y1) / 10;
  return ["x1", "y1", "x2", "y2"].every((edge) => Math.abs(a[edge] - b[edge]) < slack);
}

// How far a point lies inside a box's outline. It is negative outside.
const depth = (box, { x, y }) => Math.min(x - box.x1, box.x2 - x, y - box.y1, box.y2 - y);

// The box cut to the image, with its corners in order.
function fitted(box, image) {
  const [x1, x2] = [box.x1, box.x2].map((x) => clamp(x, 0, image.width)).sort((a, b) => a - b);
  const [y1, y2] = [box.y1, box.y2].map((y) => clamp(y, 0, image.height)).sort((a, b) => a - b);
  return { label: box.label, x1, y1, x2, y2 };
}

// It keeps its size, and stops at the image's border.
function moved(box, dx, dy, image) {
  dx = clamp(dx, -box.x1, image.width - box.x2);
  dy = clamp(dy, -box.y1, image.height - box.y2);
  return { label: box.label, x1: box.x1 + dx, y1: box.y1 + dy, x2: box.x2 + dx, y2: box.y2 + dy };
}

// `edges` names those that move, such as ["x1", "y2"].
function resized(box, edges, dx, dy, image) {
  const shifted = { ...box };
  for (const edge of edges) shifted[edge] += edge[0] === "x" ? dx : dy;
  return fitted(shifted, image);
}

// The edges within `reach` of a point: [] in the middle of the box, and null away from it.
// The middle half of even a tiny box is left for moving it.
function edgesAt(box, point, reach) {
  if (depth(box, point) < -reach) return null;
  return ["x", "y"].flatMap((axis) => {
    const [low, high] = [box[`${axis}1`], box[`${axis}2`]];
    const inward = Math.min(reach, (high - low) / 4);
    return point[axis] < low + inward ? [`${axis}1`] : point[axis] > high - inward ? [`${axis}2`] : [];
  });
}

// The indices of the boxes under a point, the smallest first, so that none is out of reach.
function boxesAt(boxes, point, reach) {
  const under = [...boxes.keys()].filter((index) => depth(boxes[index], point) >= -reach);
  return under.sort((a, b) => area(boxes[a]) - area(boxes[b]));
}
