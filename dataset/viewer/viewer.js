// Clip and store names are untrusted, so text enters the page only through text nodes.
const EYE_NAMES = ["left", "right"];
const FRAME_INTERVAL_MS = 250;
const { legends } = DATA;

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const createSpan = (textContent, className = "") => createElement("span", { textContent, className });
const createImage = (src, className, alt = "") => createElement("img", { src, className, alt });
const createColorBar = (low, high) => [createSpan(low), createImage(legends.colorBar, "color-bar"), createSpan(high)];
const formatMeters = (value) => `${Number(value.toPrecision(3))} m`;
const formatView = (eye, frame) => `${EYE_NAMES[eye]} eye, frame ${frame}`;
const formatLabelGroup = (group) => group.replace("stereo", "other eye").replace("_", " by ");
const decodeFloats = (base64) => new Float32Array(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0)).buffer);

let pointerPosition = null; // as fractions of a panel's width and height
let playbackTimer = null;

function getSelectedState() {
  const clip = DATA.clips[getElement("clip").value];
  const [eye, frame] = [getElement("eye").value, getElement("frame").value];
  const pair = clip.pairs[`${eye}/${frame}/${getElement("label-group").value}`];
  return { clip, eye, frame, pair, view: clip.views[`${eye}/${frame}`] };
}

function setOptions(id, entries) {
  const select = getElement(id);
  const previousValue = select.value;
  select.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  if (entries.some(([value]) => String(value) === previousValue)) select.value = previousValue;
}

function showClip() {
  const { clip } = getSelectedState();
  const [firstFrame, lastFrame] = clip.frameRange;
  setOptions("eye", [...EYE_NAMES.slice(0, clip.eyes).entries()]);
  setOptions("label-group", clip.labelGroups.map((group) => [group, formatLabelGroup(group)]));
  Object.assign(getElement("frame"), { min: firstFrame, max: lastFrame });
  getElement("frame").value = firstFrame;
  getElement("clip-info").textContent =
    `${clip.split}, ${clip.width}x${clip.height}, frames ${firstFrame} to ${lastFrame} of ${clip.frames}` +
    ` · ${DATA.clips.length} of ${DATA.clipCount} clips are on this page`;
  document.body.style.setProperty("--aspect-ratio", clip.width / clip.height);
  document.body.classList.toggle("has-geometry", Boolean(clip.geometry));
  showPair();
}

function showPanel(id, imageUri, ...captionNodes) {
  const image = getElement(id).querySelector(".viewport img");
  image.hidden = !imageUri;
  if (imageUri) image.src = imageUri;
  getElement(id).querySelector("figcaption").replaceChildren(...captionNodes);
}

function createSwatch([name, color]) {
  const swatch = createSpan(name, "swatch");
  swatch.style.setProperty("--swatch-color", `rgb(${color})`);
  return swatch;
}

function showPair() {
  const { clip, eye, frame, view, pair } = getSelectedState();
  const { scales } = clip;
  const meanErrors = pair?.meanErrors?.map((error) => error.toFixed(1));
  getElement("frame-index").value = frame;
  showPanel("source", view.rgb, formatView(eye, frame));
  showPanel("target", pair && clip.views[pair.target.join("/")].rgb, pair ? formatView(...pair.target) : "");
  showPanel("flow", pair?.flow, createImage(legends.colorWheel, "color-wheel", "Color wheel"),
    createSpan(`Full saturation is ${scales.flow} px throughout this clip. Black is unknown.`));
  showPanel("depth", view.depth, ...(scales.depth ? createColorBar(...scales.depth.map(formatMeters)) : []));
  showPanel("warp", pair?.warp, "It should match the source. Unmatched pixels have the color of their status.");
  showPanel("error", pair?.error, ...createColorBar(0, `${legends.errorScale} of 255`),
    createSpan(meanErrors ? `mean ${meanErrors[0]}; without warping ${meanErrors[1]}` : "", "full-width"));
  showPanel("status", pair?.status, ...legends.status.map(createSwatch),
    createSpan(pair ? `${(100 * pair.matchedFraction).toFixed(1)}% matched` : "", "full-width"));
  showPanel("distance", pair?.distance, ...createColorBar(0, `${scales.distance} px`));
  if (clip.geometry) showGeometryPanels(clip.geometry, view);
  if (pointerPosition) showProbe();
}

function showGeometryPanels(geometry, view) {
  showPanel("objects", view.objects, "An object keeps its color throughout this clip. Black is unknown.");
  showPanel("classes", view.classes, ...Object.values(geometry.classes).map(createSwatch));
  showPanel("normals", view.normals, "Red, green and blue are the world's x, y and z, from -1 to 1.");
  showPanel("scene-flow", view.sceneFlow,
    `Red, green and blue are the world's x, y and z, within ±${formatMeters(geometry.sceneFlowScale)}. Gray is static.`);
}

function formatGeometryProbe(geometry, view, index) {
  const [objectId, classId, ...vectors] = decodeFloats(view.geometryProbes).subarray(8 * index, 8 * (index + 1));
  const formatVector = (name, vector, digits, unit = "") =>
    Number.isNaN(vector[0]) ? `no ${name}` : `${name} (${vector.map((value) => value.toFixed(digits)).join(", ")})${unit}`;
  return [
    objectId < 0 ? "unknown object" : `object ${objectId}: ${geometry.objectNames[objectId]}`,
    `class ${geometry.classes[classId]?.[0] ?? "unknown"}`,
    formatVector("normal", vectors.slice(0, 3), 2),
    formatVector("scene flow", vectors.slice(3), 3, " m"),
  ].join(" · ");
}

function setMarkerPosition(element, clip, x, y) {
  element.style.setProperty("--marker-x", Number.isFinite(x) ? `${(100 * (x + 0.5)) / clip.width}%` : "-100%");
  element.style.setProperty("--marker-y", `${(100 * (y + 0.5)) / clip.height}%`);
}

function showProbe() {
  const { clip, view, pair } = getSelectedState();
  const { probeColumns, probeRows } = clip;
  const toIndex = (fraction, count) => Math.max(0, Math.min(Math.floor(fraction * count), count - 1));
  const column = toIndex(pointerPosition.x, probeColumns.length);
  const row = toIndex(pointerPosition.y, probeRows.length);
  const [x, y, index] = [probeColumns[column], probeRows[row], row * probeColumns.length + column];
  const [u, v, status, distance] = pair ? decodeFloats(pair.probes).subarray(4 * index) : [];
  const fields = [`source pixel (${x}, ${y})`];
  if (view.probes) {
    const depth = decodeFloats(view.probes)[index];
    fields.push(depth === Infinity ? "sky" : `depth ${Number.isNaN(depth) ? "unknown" : formatMeters(depth)}`);
  }
  if (pair) {
    fields.push(Number.isNaN(u) ? "no flow" : `flow (${u.toFixed(2)}, ${v.toFixed(2)})`, legends.status[status][0]);
    if (distance > 0 && pair.matchedFraction > 0) fields.push(`${distance} px from a match`);
  }
  getElement("probe").textContent = fields.join(" · ");
  if (clip.geometry) getElement("geometry-probe").textContent = formatGeometryProbe(clip.geometry, view, index);
  setMarkerPosition(document.body, clip, x, y);
  setMarkerPosition(getElement("target"), clip, x + u, y + v);
}

function stepControl(id, offset) {
  const control = getElement(id);
  const isSelect = control.tagName === "SELECT";
  const [minimum, count] = isSelect ? [0, control.length] : [+control.min, control.max - control.min + 1];
  const property = isSelect ? "selectedIndex" : "valueAsNumber";
  control[property] = minimum + ((control[property] - minimum + offset + count) % count);
  control.dispatchEvent(new Event("change"));
}

function togglePlayback() {
  playbackTimer = playbackTimer ? clearInterval(playbackTimer) : setInterval(stepControl, FRAME_INTERVAL_MS, "frame", 1);
  getElement("play").textContent = playbackTimer ? "Pause" : "Play";
}

const KEY_BINDINGS = {
  arrowleft: () => stepControl("frame", -1),
  arrowright: () => stepControl("frame", 1),
  arrowup: () => stepControl("label-group", -1),
  arrowdown: () => stepControl("label-group", 1),
  e: () => stepControl("eye", 1),
  n: () => stepControl("clip", 1),
  p: () => stepControl("clip", -1),
  " ": togglePlayback,
};

document.addEventListener("keydown", (event) => {
  const action = KEY_BINDINGS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
for (const viewport of document.querySelectorAll(".viewport")) {
  viewport.addEventListener("click", () => viewport.parentElement.classList.toggle("enlarged"));
  viewport.addEventListener("pointermove", (event) => {
    const bounds = viewport.getBoundingClientRect();
    pointerPosition = { x: (event.clientX - bounds.left) / bounds.width, y: (event.clientY - bounds.top) / bounds.height };
    showProbe();
  });
}
getElement("clip").addEventListener("change", showClip);
for (const id of ["eye", "label-group", "frame"]) getElement(id).addEventListener("change", showPair);
getElement("frame").addEventListener("input", showPair);
getElement("play").addEventListener("click", togglePlayback);

getElement("store-name").textContent = DATA.storeName;
setOptions("clip", DATA.clips.map((clip, index) => [index, clip.name]));
showClip();
