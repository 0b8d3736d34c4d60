// Draws a recording on the canvas. The shapes and constants match envs/rendering/rasterizer.py.
const NO_VALUE = -1;
const MAX_INTERPOLATED_DISTANCE = 4;  // tiles
const MIN_RADIUS = 3.5;  // pixels
const MIN_DETAILED_RADIUS = 7;  // pixels
const BACKGROUND_COLOR = "#12161c";
const HEALTH_COLOR = "#6fe06f";
const SHIELD_COLOR = "#7fd8ff";

// Shows a recording whose frames are PNG images. `time` is in steps.
class ImageViewer {
  constructor(recording, canvas, requestRedraw) {
    Object.assign(this, { recording, canvas, image: new Image() });
    this.image.onload = requestRedraw;
  }

  draw(context, time) {
    const { image, canvas } = this;
    const step = Math.ceil(time);
    if (!image.complete) return;
    if (image.width) {
      const scale = Math.min(canvas.clientWidth / image.width, canvas.clientHeight / image.height);
      const [width, height] = [image.width * scale, image.height * scale];
      context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
      context.imageSmoothingEnabled = scale < 2;
      context.drawImage(image, (canvas.clientWidth - width) / 2, (canvas.clientHeight - height) / 2, width, height);
    }
    if (step !== this.step) {
      this.step = step;
      image.src = `data:image/png;base64,${this.recording.frames[step]}`;
    }
  }
}

// Shows a recording whose frames are scenes. `x` and `y` are the tile at the canvas's center.
class SceneViewer {
  constructor(recording, canvas) {
    const spec = recording.scene_spec;
    Object.assign(this, { recording, canvas, spec, current: {}, step: NO_VALUE, selectedSlot: NO_VALUE });
    this.colorScheme = recording.color_schemes[0];
    this.tileCanvas = Object.assign(document.createElement("canvas"), { width: spec.cols, height: spec.rows });
    this.tileColors = spec.tile_palette.map(([, color]) => [...color.match(/\w\w/g).map(hex => parseInt(hex, 16)), 255]);
    this.resetViewport();
  }

  resetViewport() {
    const [left, top, right, bottom] = this.recording.viewport;
    Object.assign(this, { x: (left + right) / 2, y: (top + bottom) / 2, zoom: 1 });
  }

  // Pixels per tile.
  get scale() {
    const [left, top, right, bottom] = this.recording.viewport;
    const { clientWidth, clientHeight } = this.canvas;
    return this.zoom * Math.min(clientWidth / (right - left), clientHeight / (bottom - top));
  }

  // Each frame is a delta, so seeking backwards reapplies the frames from the first.
  seek(step) {
    if (step === this.step) return;
    if (step < this.step) this.step = NO_VALUE;
    while (this.step < step) {
      this.step++;
      if (this.step === step) this.previous = structuredClone({ ...this.current, tiles: null });
      for (const [name, [indices, values]] of Object.entries(this.recording.frames[this.step])) {
        const array = this.current[name] ??= [];
        for (let i = 0; i < indices.length; i++) array[indices[i]] = values[i];
      }
    }
    if (step === 0) this.previous = this.current;
    const pixels = new ImageData(this.spec.cols, this.spec.rows);
    this.current.tiles.forEach((tile, index) => pixels.data.set(this.tileColors[tile], 4 * index));
    this.tileCanvas.getContext("2d").putImageData(pixels, 0, 0);
  }

  getSpriteColor(slot) {
    const { legend, owner_indices } = this.colorScheme;
    return this.spec.sprite_types[this.current.sprite_type[slot]]?.color ?? legend[owner_indices[slot]]?.[1];
  }

  // Returns the slot of the sprite at a canvas position, preferring a living one, or NO_VALUE.
  findSlotAt(x, y) {
    const { sprite_type, health, radius } = this.current;
    const distances = this.points.map(([spriteX, spriteY], slot) => sprite_type[slot] === NO_VALUE ? Infinity
      : Math.hypot(spriteX - x, spriteY - y) + (health[slot] ? 0 : 2));
    const slot = distances.indexOf(Math.min(...distances));
    return distances[slot] < radius[slot] * this.scale + 12 ? slot : NO_VALUE;
  }

  draw(context, time) {
    this.seek(Math.ceil(time));
    const { current, previous, scale, spec } = this;
    const { clientWidth, clientHeight } = this.canvas;
    const [left, top] = [clientWidth / 2 - this.x * scale, clientHeight / 2 - this.y * scale];
    context.clearRect(0, 0, clientWidth, clientHeight);
    context.imageSmoothingEnabled = false;
    context.drawImage(this.tileCanvas, left, top, spec.cols * scale, spec.rows * scale);

    const nearestScenes = [];
    this.points = current.x.map((_, slot) => {
      const [dx, dy] = [current.x[slot] - previous.x[slot], current.y[slot] - previous.y[slot]];
      const isNear = Math.max(Math.abs(dx), Math.abs(dy)) <= MAX_INTERPOLATED_DISTANCE;
      const remainingFraction = previous.sprite_type[slot] !== NO_VALUE && isNear ? this.step - time : 0;
      nearestScenes[slot] = remainingFraction >= 0.5 ? previous : current;  // health changes halfway
      return [left + (current.x[slot] - remainingFraction * dx) * scale, top + (current.y[slot] - remainingFraction * dy) * scale];
    });
    const slots = [...current.sprite_type.keys()].filter(slot => current.sprite_type[slot] !== NO_VALUE);
    for (const slot of slots.filter(slot => current.target[slot] !== NO_VALUE)) {
      const color = spec.line_palette[current.line_type[slot]][1] || this.getSpriteColor(slot);
      drawLine(context, color, 1.5, this.points[slot], this.points[current.target[slot]]);
    }
    slots.sort((a, b) => Boolean(current.health[a]) - Boolean(current.health[b]));  // dead sprites first
    for (const slot of slots) this.drawSprite(context, nearestScenes[slot], slot);
  }

  drawSprite(context, scene, slot) {
    const [x, y] = this.points[slot];
    const { shape, symbol } = this.spec.sprite_types[this.current.sprite_type[slot]];
    const color = this.getSpriteColor(slot);
    const radius = Math.max(scene.radius[slot] * this.scale, MIN_RADIUS);
    const drawOutline = (size, strokeStyle) => {
      context.beginPath();
      if (shape !== "diamond") context.arc(x, y, size, 0, 2 * Math.PI);
      else for (const [dx, dy] of [[0, -1], [1, 0], [0, 1], [-1, 0], [0, -1]]) context.lineTo(x + dx * size, y + dy * size);
      Object.assign(context, { strokeStyle, lineWidth: 2, fillStyle: color }).stroke();
    };
    if (slot === this.selectedSlot) drawOutline(radius + 4, "#fff");
    if (scene.health[slot] === 0) {  // a cross
      const half = radius / 2;
      for (const offset of [-half, half]) drawLine(context, color, 2, [x - offset, y - half], [x + offset, y + half]);
      return;
    }
    drawOutline(radius, shape === "ring" ? color : BACKGROUND_COLOR);
    if (shape !== "ring") context.fill();
    if (radius < MIN_DETAILED_RADIUS) return;
    const font = `600 ${0.42 * this.scale}px sans-serif`;
    Object.assign(context, { fillStyle: BACKGROUND_COLOR, font, textAlign: "center", textBaseline: "middle" });
    context.fillText(symbol, x, y + 1);
    [[scene.health[slot], HEALTH_COLOR], [scene.shield[slot], SHIELD_COLOR]].forEach(([percentage, barColor], row) => {
      if (percentage === NO_VALUE) return;
      const barY = y - radius - 4 - 4 * row;
      drawLine(context, BACKGROUND_COLOR, 3, [x - radius, barY], [x + radius, barY]);
      drawLine(context, barColor, 3, [x - radius, barY], [x - radius + radius * percentage / 50, barY]);
    });
  }
}

function drawLine(context, strokeStyle, lineWidth, start, end) {
  Object.assign(context, { strokeStyle, lineWidth }).beginPath();
  context.moveTo(...start);
  context.lineTo(...end);
  context.stroke();
}
