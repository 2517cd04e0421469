// The script of alignment.html. User text is inserted only as text nodes, never as HTML.
"use strict";

const MATRIX_TYPES = {
  links: "word alignment",
  cross: "cross-attention",
  encoder: "encoder self-attention",
  decoder: "decoder self-attention",
};
const WEIGHT_RGB = "8, 81, 156", GOLD_COLOR = "#d55e00", WINDOW_COLOR = "#009e73", HIGHLIGHT_RGB = "255, 200, 40";
const MIN_EDGE_WEIGHT = 0.08;
const CJK_PATTERN = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\u3000-\u303f\uff01-\uff60]/u;

const $ = (id) => document.getElementById(id);
const range = (count) => [...Array(count).keys()];
const entryElements = document.querySelectorAll("script.sentence");
let sentence, currentNumber = 0;

function createElement(tag, className = "", ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// ---- Decoding and matrix selection

async function decodeEntry(element) {
  const compressedBytes = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([compressedBytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let offset = bytes.indexOf(10); // the line feed after the JSON header
  const entry = { ...JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset++))), tensors: {} };
  for (const [name, shape] of Object.entries(entry.shapes)) {
    entry.tensors[name] = bytes.subarray(offset, (offset += shape.reduce((a, b) => a * b)));
  }
  return entry;
}

/** Return the weight of `byte`: the inverse of `_quantize_matrix`. Byte 1 is a negligible weight inside a window. */
const dequantize = (byte) => byte && Math.max((byte - 1) / 254, 1e-9);

/** Return the mean of the tensor `name` over the selected hops and heads, as an array of rows. */
function averageHeads(name) {
  const [hops, heads, rows, columns] = sentence.shapes[name], quantizedWeights = sentence.tensors[name];
  const getSelectedIndices = (id, count) =>
    (count > 1 && $(id).value !== "mean" ? [Number($(id).value)] : range(count));
  const rowOffsets = getSelectedIndices("hop", hops)
    .flatMap((hop) => getSelectedIndices("head", heads).map((head) => (hop * heads + head) * rows));
  const sumWeights = (y, x) =>
    rowOffsets.reduce((sum, start) => sum + dequantize(quantizedWeights[(start + y) * columns + x]), 0);
  return range(rows).map((y) => range(columns).map((x) => sumWeights(y, x) / rowOffsets.length));
}

/** Pool token-level `values` to words: the mean over a word's query tokens and the sum over its key tokens. */
function poolToWords(values, rowTokenIndices, columnTokenIndices) {
  const wordCounts = new Map();
  for (const tokenIndex of columnTokenIndices.flat()) wordCounts.set(tokenIndex, (wordCounts.get(tokenIndex) ?? 0) + 1);
  const sumKeyWeights = (y, keyIndices) => keyIndices.reduce((sum, x) => sum + values[y][x] / wordCounts.get(x), 0);
  return rowTokenIndices.map((queryIndices) => columnTokenIndices.map((keyIndices) =>
    queryIndices.reduce((sum, y) => sum + sumKeyWeights(y, keyIndices) / queryIndices.length, 0)));
}

function getSelectedMatrix() {
  const matrixType = $("matrix-type").value, { source, target, links, gold } = sentence;
  if (matrixType === "links") {
    return { rows: target.words, columns: source.words, values: averageHeads(matrixType), links, gold };
  }
  const [queries, keys] = { cross: [target, source], encoder: [source, source], decoder: [target, target] }[matrixType];
  const values = averageHeads(`${matrixType}.${$("layer").value}`);
  const windowed = matrixType === "cross" && sentence.windowed;
  if ($("tokens").checked) {
    // The decoder's inputs are its outputs shifted right by one position.
    const columns = matrixType === "decoder" ? ["<s>", ...keys.tokens.slice(0, -1)] : keys.tokens;
    return { rows: queries.tokens, columns, values, windowed };
  }
  const [rowAxis, columnAxis] = sentence.wordAxes[matrixType];
  const pooled = poolToWords(values, rowAxis.tokenIndices, columnAxis.tokenIndices);
  const goldLinks = matrixType === "cross" && gold;
  return { rows: rowAxis.labels, columns: columnAxis.labels, values: pooled, windowed, gold: goldLinks };
}

// ---- Controls

/** Set the options of the select element `id` to `values`. Keep its value if valid, else select `defaultValue`. */
function setOptions(id, values, defaultValue, formatLabel = String) {
  const select = $(id), selectedValue = values.map(String).includes(select.value) ? select.value : defaultValue;
  select.replaceChildren(...values.map((value) => new Option(formatLabel(value), value)));
  select.value = selectedValue;
  select.parentElement.hidden = values.length < 2;
}

function updateControls() {
  const names = Object.keys(sentence.shapes).map((name) => name.split("."));
  const availableTypes = Object.keys(MATRIX_TYPES).filter((key) => names.some(([type]) => type === key));
  setOptions("matrix-type", availableTypes, "links", (type) => MATRIX_TYPES[type]);
  const matrixType = $("matrix-type").value;
  const layers = names.filter(([type, layer]) => type === matrixType && layer).map(([, layer]) => layer);
  setOptions("layer", layers, layers.at(-1));
  const [hops, heads] = sentence.shapes[`${matrixType}.${$("layer").value}`] ?? [1, 1];
  setOptions("hop", hops > 1 ? ["mean", ...range(hops)] : [], "mean");
  setOptions("head", heads > 1 ? ["mean", ...range(heads)] : [], "mean");
  $("tokens").parentElement.hidden = matrixType === "links";
}

// ---- Views. Each renders into #plot, and returns a function that highlights a row, a column or both.

function drawMatrix(matrix, rowLabels, columnLabels, handleHover) {
  const { rows, columns, values } = matrix;
  const cellSize = Math.max(13, Math.min(22, Math.floor((innerWidth - 180) / columns.length)));
  const canvas = createElement("canvas"), width = cellSize * columns.length, height = cellSize * rows.length;
  const scale = Math.min(devicePixelRatio, 4096 / Math.max(width, height)); // browsers limit a canvas's size
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const grid = createElement("div", "matrix", columnLabels, rowLabels, canvas);
  grid.style.setProperty("--cell-size", `${cellSize}px`);
  $("plot").replaceChildren(grid);
  canvas.onmousemove = (event) => {
    const toIndex = (offset, labels) => Math.max(0, Math.min(Math.floor(offset / cellSize), labels.length - 1));
    handleHover(toIndex(event.offsetY, rows), toIndex(event.offsetX, columns));
  };
  canvas.onmouseleave = () => handleHover();

  const context = canvas.getContext("2d");
  context.scale(scale * cellSize, scale * cellSize);
  context.lineWidth = 1.5 / cellSize;
  return (row, column) => {
    context.clearRect(0, 0, columns.length, rows.length);
    context.fillStyle = `rgba(${HIGHLIGHT_RGB}, 0.22)`;
    if (row !== undefined) context.fillRect(0, row, columns.length, 1);
    if (column !== undefined) context.fillRect(column, 0, 1, rows.length);
    values.forEach((weights, y) => weights.forEach((value, x) => {
      if (!value) return;
      context.fillStyle = `rgba(${WEIGHT_RGB}, ${value})`;
      context.fillRect(x, y, 1, 1);
    }));
    drawOverlay(context, matrix);
  };
}

function drawOverlay(context, { values, links = [], gold, windowed }) {
  context.strokeStyle = WINDOW_COLOR;
  for (const [y, weights] of windowed ? values.entries() : []) {
    const windowStart = weights.findIndex(Boolean);
    if (windowStart >= 0) context.strokeRect(windowStart, y, weights.findLastIndex(Boolean) + 1 - windowStart, 1);
  }
  context.strokeStyle = GOLD_COLOR;
  for (const [boxes, dashes] of gold ? [[gold.possible, [0.1, 0.1]], [gold.sure, []]] : []) {
    context.setLineDash(dashes);
    for (const [x, y] of boxes) context.strokeRect(x + 0.08, y + 0.08, 0.84, 0.84);
  }
  context.fillStyle = "white";
  for (const [x, y] of links) {
    context.beginPath();
    context.arc(x + 0.5, y + 0.5, 0.13, 0, 2 * Math.PI);
    context.fill();
  }
}

function drawBipartiteGraph({ values, links, gold }, rowLabels, columnLabels) {
  const createSvgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = createSvgElement("svg");
  $("plot").replaceChildren(createElement("div", "bipartite", columnLabels, svg, rowLabels));
  const { left, height } = svg.getBoundingClientRect();
  const getCenters = (labels) => [...labels.children].map((word) => {
    const box = word.getBoundingClientRect();
    return box.left + box.width / 2 - left;
  });
  const columnCenters = getCenters(columnLabels), rowCenters = getCenters(rowLabels), lines = [];
  const drawEdge = (x, y, shift, extraAttributes) => {
    const line = svg.appendChild(createSvgElement("line"));
    const attributes = {
      x1: columnCenters[x] + shift, y1: 3, x2: rowCenters[y] + shift, y2: height - 3, ...extraAttributes,
    };
    for (const [name, value] of Object.entries(attributes)) line.setAttribute(name, value);
    lines.push({ line, x, y });
  };
  const findVisibleEdges = () =>
    values.flatMap((weights, y) => weights.flatMap((value, x) => (value >= MIN_EDGE_WEIGHT ? [[x, y]] : [])));
  for (const [x, y] of links ?? findVisibleEdges()) drawEdge(x, y, 0, { opacity: values[y][x] });
  for (const [x, y] of gold ? gold.sure : []) drawEdge(x, y, 4, { class: "gold" });
  return (row, column) => {
    for (const { line, x, y } of lines) line.classList.toggle("dimmed", (row ?? y) !== y || (column ?? x) !== x);
  };
}

// ---- Status text, rendering and navigation

function formatStatus({ rows, columns, values }, row, column) {
  const isolateBidi = (word) => `\u2068${word}\u2069`; // bidi isolation keeps RTL words from reordering the line
  if (row === undefined && column === undefined) return "Hover over a word to see its highest weights.";
  if (row !== undefined && column !== undefined) {
    return `${isolateBidi(columns[column])} – ${isolateBidi(rows[row])}: ${values[row][column].toFixed(2)}`;
  }
  const [word, weightedWords] = row === undefined
    ? [columns[column], rows.map((otherWord, y) => [otherWord, values[y][column]])]
    : [rows[row], columns.map((otherWord, x) => [otherWord, values[row][x]])];
  const topWords = weightedWords.filter(([, value]) => value >= 0.02).sort((a, b) => b[1] - a[1]).slice(0, 5);
  const entries = topWords.map(([otherWord, value]) => `${isolateBidi(otherWord)} ${value.toFixed(2)}`);
  return `${isolateBidi(word)}: ${entries.join(", ") || "none"}`;
}

function formatLegend({ links, gold, windowed }, isMatrix) {
  return [
    links ? "Blue is the probability of a link." : "Blue is the attention of queries (left or bottom) to keys (top).",
    isMatrix && links && "A dot is a link.",
    gold && (isMatrix ? "An orange box is a gold link, dotted if only possible." : "An orange line is a sure gold link."),
    isMatrix && windowed && "Green is the local window.",
  ].filter(Boolean).join(" ");
}

function renderSentence() {
  updateControls();
  const matrix = getSelectedMatrix(), isMatrix = $("view").value === "matrix";
  const createLabels = (className, words, onHover) => createElement("div", className, ...words.map((text, index) => {
    const word = createElement("span", CJK_PATTERN.test(text) ? "word upright" : "word", text);
    return Object.assign(word, { dir: "auto", onmouseenter: () => onHover(index), onmouseleave: () => handleHover() });
  }));
  const rowLabels = createLabels("rows", matrix.rows, (row) => handleHover(row));
  const columnLabels = createLabels("columns", matrix.columns, (column) => handleHover(undefined, column));
  const highlight = (isMatrix ? drawMatrix : drawBipartiteGraph)(matrix, rowLabels, columnLabels, handleHover);

  function handleHover(row, column) {
    const highlightLabels = (words, hovered, getIntensity) => [...words.children].forEach((word, index) => {
      word.classList.toggle("hovered", index === hovered);
      word.style.background = `rgba(${HIGHLIGHT_RGB}, ${hovered === undefined ? getIntensity(index) ?? 0 : 0})`;
    });
    highlightLabels(rowLabels, row, (y) => matrix.values[y][column]);
    highlightLabels(columnLabels, column, (x) => matrix.values[row]?.[x]);
    highlight(row, column);
    $("status").textContent = formatStatus(matrix, row, column);
  }
  handleHover();
  $("legend").textContent = formatLegend(matrix, isMatrix);
}

async function showSentence(requestedNumber) {
  const sentenceNumber = (currentNumber = Math.max(1, Math.min(Math.round(requestedNumber) || 1, entryElements.length)));
  $("sentence-number").value = sentenceNumber;
  const entry = await decodeEntry(entryElements[sentenceNumber - 1]);
  if (sentenceNumber !== currentNumber) return; // superseded by a later navigation
  sentence = entry;
  $("previous").disabled = sentenceNumber === 1;
  $("next").disabled = sentenceNumber === entryElements.length;
  $("source").textContent = sentence.source.text;
  $("target").textContent = sentence.target.text;
  renderSentence();
  document.body.dataset.line = sentence.line;
}

$("sentence-count").textContent = entryElements.length.toLocaleString("en");
$("pagination").hidden = entryElements.length < 2;
$("previous").onclick = () => showSentence(currentNumber - 1);
$("next").onclick = () => showSentence(currentNumber + 1);
$("controls").onsubmit = (event) => event.preventDefault();
$("controls").onchange = (event) =>
  (event.target === $("sentence-number") ? showSentence(event.target.value) : sentence && renderSentence());
onhashchange = () => showSentence(location.hash.slice(1));
onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || event.altKey || event.metaKey || event.target === $("sentence-number")) return;
  event.preventDefault();
  showSentence(currentNumber + step);
};
if (entryElements.length) showSentence(location.hash.slice(1));
else $("status").textContent = "There are no sentences.";
