// One picture, or two that pan and zoom together. Python lays them out; all else happens here.

const SMALLEST = 0.01;
const LARGEST = 4;
const READABLE = 0.6; // a picture that would have to be smaller is shown in part
const MARGIN = 10;
const DRAG_PIXELS = 4;
const MAP = { width: 110, height: 150, least: 36 };
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HELP =
  "Graph picture. Arrows select, Enter opens, Backspace goes back, Shift with arrows pans, " +
  "plus and minus zoom, F fits, comma and full stop step through the timeline.";

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const middle = (box) => [box.x + box.width / 2, box.y + box.height / 2];

function make(tag, className, parent) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

function union(boxes) {
  const x = Math.min(...boxes.map((box) => box.x));
  const y = Math.min(...boxes.map((box) => box.y));
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - x;
  const height = Math.max(...boxes.map((box) => box.y + box.height)) - y;
  return { x, y, width, height };
}

function toggleFullScreen(element) {
  return document.fullscreenElement ? document.exitFullscreen() : element.requestFullscreen();
}

/** One picture. Its boxes are in the picture's own pixels, and `centre` is the point in view. */
class Pane {
  constructor(parent, { key, title, svg, note }) {
    this.key = key;
    this.el = make("div", "wb-pane", parent);
    this.paper = make("div", "wb-paper", this.el);
    this.paper.innerHTML = svg;
    if (title) make("div", "wb-pane-title", this.el).textContent = title;
    if (note) make("div", "wb-pane-note", this.el).textContent = note;
    const groups = [...this.paper.querySelectorAll("g[data-id]")];
    this.parts = new Map(groups.map((g) => [g.dataset.id, g]));
    this.cards = groups.filter((g) => g.classList.contains("node"));
    this.centre = [0, 0];
    this.boxes = null;
  }

  /** Needs the pane on screen, and not yet moved. */
  measure() {
    const paper = this.paper.getBoundingClientRect();
    this.whole = { x: 0, y: 0, width: paper.width, height: paper.height };
    this.boxes = new Map();
    for (const [id, g] of this.parts) {
      if (g.classList.contains("edge")) continue;
      const { left, top, width, height } = g.getBoundingClientRect();
      this.boxes.set(id, { x: left - paper.left, y: top - paper.top, width, height });
    }
  }

  around(ids = []) {
    const boxes = ids.map((id) => this.boxes.get(id)).filter(Boolean);
    return boxes.length ? union(boxes) : null;
  }

  scaleToFit(box) {
    const room = [this.el.clientWidth - 2 * MARGIN, this.el.clientHeight - 2 * MARGIN];
    return clamp(Math.min(room[0] / box.width, room[1] / box.height), SMALLEST, 1.1);
  }

  inView(scale) {
    const [width, height] = [this.el.clientWidth / scale, this.el.clientHeight / scale];
    return { x: this.centre[0] - width / 2, y: this.centre[1] - height / 2, width, height };
  }

  shows(box, scale) {
    const view = this.inView(scale);
    const both = union([box, view]);
    return both.width <= view.width + 1 && both.height <= view.height + 1;
  }

  showsAnyCard(scale) {
    return this.cards.some((g) => this.shows(this.boxes.get(g.dataset.id), scale));
  }

  /** Look at the middle of a box or, where it does not fit, at its first card. */
  lookAt(box, scale) {
    const view = this.inView(scale);
    const within = (b) => b.x >= box.x && b.y >= box.y && b.x < box.x + box.width;
    const cards = this.cards.map((g) => this.boxes.get(g.dataset.id)).filter(within);
    const isTall = box.height >= box.width;
    const [along, length, across] = isTall ? ["y", "height", 0] : ["x", "width", 1];
    const first = cards.reduce((a, b) => (b[along] < a[along] ? b : a), cards[0] ?? box);
    this.centre = middle(box);
    if (box[length] > view[length]) {
      this.centre[1 - across] = box[along] + view[length] / 2 - (2 * MARGIN) / scale;
    }
    const breadth = across ? "height" : "width";
    if (box[breadth] > view[breadth]) this.centre[across] = middle(first)[across];
  }

  place(scale) {
    const { x, y } = this.inView(scale);
    const shift = [x, y].map((at) => `${Math.round(-at * scale)}px`);
    this.paper.style.transform = `translate(${shift}) scale(${scale})`;
  }

  mark({ selected = [], matches = [], dim = [], fills = {} }) {
    const lists = { "wb-selected": selected, "wb-match": matches, "wb-dim": dim };
    for (const [name, ids] of Object.entries(lists)) {
      const marked = new Set(ids);
      for (const [id, g] of this.parts) g.classList.toggle(name, marked.has(id));
    }
    for (const g of this.cards) g.style.setProperty("--wb-fill", fills[g.dataset.id] ?? "");
  }

  /** The nearest card in a direction from the selected one, or from the middle of the view. */
  neighbour([dx, dy]) {
    const current = this.cards.find((g) => g.classList.contains("wb-selected"));
    const [x, y] = current ? middle(this.boxes.get(current.dataset.id)) : this.centre;
    const cost = (g) => {
      const [gx, gy] = middle(this.boxes.get(g.dataset.id));
      const [ahead, aside] = [(gx - x) * dx + (gy - y) * dy, (gx - x) * dy + (gy - y) * dx];
      return current && ahead < 8 ? Infinity : Math.abs(ahead) + 2 * Math.abs(aside);
    };
    const best = this.cards.reduce((a, b) => (cost(b) < cost(a) ? b : a), this.cards[0]);
    return best && cost(best) < Infinity ? best : null;
  }
}

/** The whole of the last pane in small, with a frame around what is in view. */
class Minimap {
  constructor(parent, goTo) {
    this.el = make("div", "wb-minimap", parent);
    this.canvas = make("canvas", "", this.el);
    this.frame = make("div", "wb-minimap-frame", this.el);
    const follow = (event) => {
      if (event.type === "pointerdown") this.el.setPointerCapture(event.pointerId);
      if (!this.el.hasPointerCapture(event.pointerId)) return;
      const { left, top } = this.canvas.getBoundingClientRect();
      goTo((event.clientX - left) / this.sx, (event.clientY - top) / this.sy);
    };
    this.el.addEventListener("pointerdown", follow);
    this.el.addEventListener("pointermove", follow);
  }

  draw(pane) {
    const { width, height } = pane.whole;
    const scale = Math.min(MAP.width / width, MAP.height / height);
    // A deep network is a thread at its true proportions, so the short side is stretched.
    const [w, h] = [width, height].map((side) => Math.max(side * scale || 0, MAP.least));
    [this.sx, this.sy] = [w / width, h / height];
    Object.assign(this.canvas, { width: 2 * w, height: 2 * h });
    Object.assign(this.canvas.style, { width: `${w}px`, height: `${h}px` });
    const pen = this.canvas.getContext("2d");
    for (const g of pane.cards) {
      const box = pane.boxes.get(g.dataset.id);
      const marked = g.matches(".wb-selected, .wb-match");
      pen.fillStyle = marked ? "#f57c00" : g.style.getPropertyValue("--wb-fill") || "#8a94a3";
      const size = [box.width * this.sx, box.height * this.sy];
      const [x, y] = [2 * box.x * this.sx, 2 * box.y * this.sy];
      pen.fillRect(x, y, ...size.map((side) => Math.max(2 * side, marked ? 5 : 1.5)));
    }
  }

  place(pane, scale) {
    const { x, y, width, height } = pane.inView(scale);
    this.el.hidden = !pane.cards.length || pane.shows(pane.whole, scale);
    const { sx, sy } = this;
    const at = { left: x * sx, top: y * sy, width: width * sx, height: height * sy };
    for (const [side, pixels] of Object.entries(at)) this.frame.style[side] = `${pixels}px`;
  }
}

class Viewer {
  constructor(model, el) {
    Object.assign(this, { model, el, panes: [], scale: 1, moved: false, stale: new Set() });
    el.classList.add("wb-viewer");
    this.stage = make("div", "wb-stage", el);
    Object.assign(this.stage, { tabIndex: 0, role: "application", ariaLabel: HELP });
    this.minimap = new Minimap(el, (x, y) => {
      const [cx, cy] = this.panes.at(-1).centre;
      this.pan((cx - x) * this.scale, (cy - y) * this.scale);
    });
    this.minimap.el.hidden = true;
    const tools = make("div", "wb-zoom", el);
    for (const [textContent, title, onclick] of [
      ["+", "Zoom in", () => this.zoom(1.3)],
      ["−", "Zoom out", () => this.zoom(1 / 1.3)],
      ["Fit", "Fit to view", () => this.fit()],
      ["⤢", "Full screen", () => toggleFullScreen(el.closest(".wb-bench"))],
    ]) {
      Object.assign(make("button", "", tools), { textContent, title, ariaLabel: title, onclick });
    }
    this.stage.addEventListener("pointerdown", (event) => this.press(event));
    this.stage.addEventListener("dblclick", () => this.pressed && this.send("open", this.pressed));
    this.stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.stage.addEventListener("keydown", (event) => this.key(event));
  }

  /** Traits change one by one, so act once they all have. */
  changed(...traits) {
    for (const trait of traits) this.stale.add(trait);
    queueMicrotask(() => {
      this.update();
      // A page that is hidden for less than a frame, as when a theme loads, reports no resize.
      if (this.stale.size && !traits.includes("size")) this.watchSize();
    });
  }

  update() {
    const { model, stale } = this;
    if (!stale.size || !this.stage.clientWidth) return; // it has no size until it is on the page
    if (stale.has("panes")) this.replacePanes();
    if (!this.panes.length) return;
    this.panes.forEach((pane, i) => pane.mark(model.get("marks")[i] ?? {}));
    if (stale.has("aim")) this.aim(model.get("aim"));
    else if (!this.moved && (stale.has("panes") || stale.has("size"))) this.centreOn(this.targets);
    const isLost = stale.has("panes") && !this.panes.at(-1).showsAnyCard(this.scale);
    if (isLost && !stale.has("aim")) this.centreOn();
    this.minimap.draw(this.panes.at(-1));
    this.place();
    if (stale.has("panes")) {
      if (this.turned) this.keepPickerInPlace();
      requestAnimationFrame(() => setTimeout(() => model.send({ action: "painted", args: [] })));
    }
    stale.clear();
  }

  replacePanes() {
    const centres = this.panes.map((pane) => pane.centre);
    // Ids mean nothing in another picture, so a view that was centred on some just stays put.
    if (this.targets?.flat().length) Object.assign(this, { targets: [], moved: true });
    this.stage.replaceChildren();
    this.panes = this.model.get("panes").map((content) => new Pane(this.stage, content));
    this.panes.forEach((pane, i) => {
      pane.measure();
      pane.centre = [...(centres[i] ?? centres[0] ?? [0, 0])];
    });
  }

  /** "centre" chooses a new view; "reveal" moves only if the cards are out of sight. */
  aim({ how, ids = [] }) {
    if (how !== "reveal" || !this.targets) return this.centreOn(ids);
    if (!this.moved && this.stale.has("panes")) this.centreOn(this.targets);
    const boxes = this.panes.map((pane, i) => pane.around(ids[i]));
    if (boxes.every((box, i) => !box || this.panes[i].shows(box, this.scale))) return;
    // Side by side, one place is at different points of the two pictures.
    const i = boxes.findIndex(Boolean);
    this.bringToMiddle(this.panes[i], boxes[i]);
    this.panes.forEach((pane, i) => boxes[i] && (pane.centre = middle(boxes[i])));
  }

  centreOn(ids = []) {
    const wholes = this.panes.map((pane) => pane.whole);
    const parts = this.panes.map((pane, i) => pane.around(ids[i]) ?? pane.whole);
    const fitting = (boxes) => Math.min(...this.panes.map((pane, i) => pane.scaleToFit(boxes[i])));
    const boxes = fitting(wholes) >= (ids.flat().length ? 0.8 : READABLE) ? wholes : parts;
    this.scale = boxes === wholes ? fitting(wholes) : clamp(fitting(parts), 0.85, 1);
    this.panes.forEach((pane, i) => pane.lookAt(boxes[i], this.scale));
    Object.assign(this, { targets: ids, moved: false });
  }

  bringToMiddle(pane, box) {
    this.scale = Math.max(this.scale, READABLE);
    const [x, y] = middle(box);
    this.pan((pane.centre[0] - x) * this.scale, (pane.centre[1] - y) * this.scale);
  }

  fit() {
    this.scale = Math.min(...this.panes.map((pane) => pane.scaleToFit(pane.whole)));
    for (const pane of this.panes) pane.centre = middle(pane.whole);
    this.pan(0, 0);
  }

  pan(dx, dy) {
    for (const pane of this.panes) {
      pane.centre = [pane.centre[0] - dx / this.scale, pane.centre[1] - dy / this.scale];
    }
    this.moved = true;
    this.place();
  }

  /** The point (x, y), measured from the middle of a pane, stays where it is. */
  zoom(factor, x = 0, y = 0) {
    const before = this.scale;
    this.scale = clamp(before * factor, SMALLEST, LARGEST);
    this.pan(x * (1 - this.scale / before), y * (1 - this.scale / before));
  }

  place() {
    for (const pane of this.panes) pane.place(this.scale);
    if (this.panes.length) this.minimap.place(this.panes.at(-1), this.scale);
  }

  /** A layer of its own moves smoothly but stays blurred after a zoom, so it is kept briefly. */
  moving() {
    this.stage.classList.add("wb-moving");
    clearTimeout(this.resting);
    this.resting = setTimeout(() => this.stage.classList.remove("wb-moving"), 250);
  }

  send(action, g) {
    const pane = this.panes.find((pane) => pane.el.contains(g));
    if (pane) this.model.send({ action, args: [pane.key, g.dataset.id] });
  }

  /** One of the buttons that choose which block an open repeat shows. */
  turn(picker) {
    const pane = this.panes.find((pane) => pane.el.contains(picker));
    const { box, step } = picker.dataset;
    if (!pane) return;
    this.moved = true;
    const selector = `g[data-box="${box}"][data-step="${step}"]`;
    this.turned = { selector, side: this.panes.indexOf(pane), at: picker.getBoundingClientRect() };
    this.model.send({ action: "turn_picker", args: [pane.key, box, Number(step)] });
  }

  /** The next block is laid out anew, and the button must stay under the mouse. */
  keepPickerInPlace() {
    const { selector, side, at } = this.turned;
    const now = this.panes[side]?.el.querySelector(selector)?.getBoundingClientRect();
    if (now) this.pan(at.x - now.x, at.y - now.y);
    this.turned = null;
  }

  select(g) {
    const selected = this.stage.querySelectorAll(".wb-selected");
    for (const other of selected) other.classList.remove("wb-selected");
    g?.classList.add("wb-selected");
    if (g) this.send("pick", g);
    else this.model.send({ action: "deselect", args: [] });
  }

  press(down) {
    if (down.button !== 0 || down.target.closest(".wb-pane-note")) return;
    this.pressed = down.target.closest("g[data-id]");
    const picker = down.target.closest("g[data-step]");
    let last = null;
    const drag = new AbortController();
    const on = (type, listen) => this.stage.addEventListener(type, listen, { signal: drag.signal });
    this.stage.setPointerCapture(down.pointerId);
    on("pointermove", (event) => {
      const from = last ?? down;
      const [dx, dy] = [event.clientX - from.clientX, event.clientY - from.clientY];
      if (!last && Math.hypot(dx, dy) < DRAG_PIXELS) return;
      this.moving();
      this.pan(dx, dy);
      last = event;
    });
    on("pointerup", () => {
      this.stage.focus({ preventScroll: true });
      if (!last && picker) this.turn(picker);
      else if (!last) this.select(this.pressed);
    });
    on("lostpointercapture", () => drag.abort());
  }

  wheel(event) {
    const pane = event.target.closest(".wb-pane");
    if (!pane || !this.el.contains(document.activeElement)) return; // the notebook scrolls
    event.preventDefault();
    this.moving();
    const unit = event.deltaMode ? 24 : 1;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (!event.ctrlKey && !event.metaKey) return this.pan(-dx, -dy);
    const [x, y] = middle(pane.getBoundingClientRect()); // a pinch arrives as Ctrl and the wheel
    this.zoom(Math.exp(-clamp(dy, -30, 30) / 120), event.clientX - x, event.clientY - y);
  }

  key(event) {
    const tell = (action, ...args) => () => this.model.send({ action, args });
    const selected = this.stage.querySelector(".node.wb-selected, .cluster.wb-selected");
    const plain = {
      "+": () => this.zoom(1.3),
      "=": () => this.zoom(1.3),
      "-": () => this.zoom(1 / 1.3),
      f: () => this.fit(),
      ",": tell("step", -1),
      ".": tell("step", 1),
      Backspace: tell("leave"),
      Delete: tell("delete"),
      Enter: event.shiftKey ? null : () => selected && this.send("open", selected),
      Escape: () => (selected ? this.select(null) : this.stage.blur()),
    };
    const withControl = { z: tell(event.shiftKey ? "redo" : "undo"), y: tell("redo") };
    // A letter's case says nothing: Caps Lock raises it, and Cmd with Shift does not.
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const direction = DIRECTIONS[key];
    const arrow = direction && (() => this.arrow(direction, event.shiftKey, selected));
    const act = event.ctrlKey || event.metaKey ? withControl[key] : arrow ?? plain[key];
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  }

  arrow(direction, pans, selected) {
    if (pans) return this.pan(-80 * direction[0], -80 * direction[1]);
    const pane = this.panes.findLast((pane) => pane.el.contains(selected)) ?? this.panes.at(-1);
    const next = pane.neighbour(direction);
    if (!next) return;
    this.select(next);
    const box = pane.boxes.get(next.dataset.id);
    if (!pane.shows(box, this.scale)) this.bringToMiddle(pane, box);
  }
}

/** In JupyterLab, "d d" on a focused button would delete the cell. Saving and running pass. */
function keepKey(event) {
  const runsCell = event.key === "Enter" && event.shiftKey;
  if (!event.ctrlKey && !event.metaKey && !runsCell) event.stopPropagation();
}

function render({ model, el }) {
  hearDespiteLateStart(model);
  const viewer = new Viewer(model, el);
  const traits = ["panes", "marks", "aim"];
  const listeners = traits.map((name) => [`change:${name}`, () => viewer.changed(name)]);
  let alarm;
  const setAlarm = () => {
    const { seconds } = model.get("alarm");
    clearTimeout(alarm);
    if (seconds === undefined) return;
    alarm = setTimeout(() => model.send({ action: "ring", args: [] }), 1000 * seconds);
  };
  listeners.push(["change:alarm", setAlarm]);
  listeners.push(["msg:custom", ({ preview }) => keepSavedPicture(model, preview)]);
  for (const [name, listener] of listeners) model.on(name, listener);
  setAlarm();

  const stopHiding = hideSavedPicture(model, el);

  const resizes = new ResizeObserver(() => {
    el.closest(".wb-bench")?.addEventListener("keydown", keepKey);
    viewer.changed("size");
  });
  viewer.watchSize = () => {
    resizes.unobserve(el);
    resizes.observe(el);
  };
  viewer.watchSize();
  viewer.changed("panes", "aim");
  return () => {
    resizes.disconnect();
    clearTimeout(alarm);
    stopHiding();
    for (const [name, listener] of listeners) model.off(name, listener);
  };
}

export default { render };
