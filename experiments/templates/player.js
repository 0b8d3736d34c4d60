// Decodes the recording, and runs the playback loop and its controls.
const MAX_CLICK_DRAG_PIXELS = 5;
// A hidden tab gets no animation frames. This limit keeps playback from advancing meanwhile.
const MAX_FRAME_MILLISECONDS = 250;

let viewer;

async function decodeRecording() {
  const bytes = Uint8Array.from(atob(getElement("recording").textContent), character => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function addPointerHandlers(sceneViewer, canvas, requestRedraw) {
  let dragDistance = 0;
  canvas.onpointerdown = event => {
    dragDistance = 0;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    dragDistance += Math.hypot(movementX, movementY);
    sceneViewer.x -= movementX / sceneViewer.scale;
    sceneViewer.y -= movementY / sceneViewer.scale;
    requestRedraw();
  };
  canvas.onclick = event => {
    if (dragDistance < MAX_CLICK_DRAG_PIXELS) sceneViewer.selectedSlot = sceneViewer.findSlotAt(event.offsetX, event.offsetY);
    requestRedraw();
  };
  canvas.ondblclick = () => {
    sceneViewer.resetViewport();
    requestRedraw();
  };
  canvas.onwheel = event => {
    event.preventDefault();
    const previousScale = sceneViewer.scale;
    sceneViewer.zoom = Math.min(Math.max(sceneViewer.zoom * 1.002 ** -event.deltaY, 0.5), 64);
    const shift = 1 / previousScale - 1 / sceneViewer.scale;  // keeps the tile under the pointer fixed
    sceneViewer.x += (event.offsetX - canvas.clientWidth / 2) * shift;
    sceneViewer.y += (event.offsetY - canvas.clientHeight / 2) * shift;
    requestRedraw();
  };
}

decodeRecording().then(recording => {
  const canvas = getElement("screen");
  const context = canvas.getContext("2d");
  const slider = getElement("position");
  const lastStep = recording.frames.length - 1;
  const hasScenes = Boolean(recording.scene_spec);
  let time = 0;  // in steps
  let isPlaying = true;
  let needsRedraw = true;
  let previousTimestamp;

  const requestRedraw = () => { needsRedraw = true; };
  const seek = (step, shouldPlay) => {
    time = Math.min(Math.max(step, 0), lastStep);
    isPlaying = shouldPlay;
    requestRedraw();
  };
  const togglePlayback = () => seek(!isPlaying && time === lastStep ? 0 : Math.ceil(time), !isPlaying);

  viewer = hasScenes ? new SceneViewer(recording, canvas) : new ImageViewer(recording, canvas, requestRedraw);
  if (hasScenes) {
    setUpPanel(viewer, requestRedraw);
    addPointerHandlers(viewer, canvas, requestRedraw);
  }
  getElement("play").onclick = togglePlayback;
  slider.max = lastStep;
  slider.oninput = () => seek(slider.valueAsNumber, false);
  document.onkeydown = event => {
    const stepChange = { ArrowLeft: -1, ArrowRight: 1, " ": 0 }[event.key];
    if (stepChange === undefined || event.target.tagName === "SELECT") return;
    event.preventDefault();
    if (stepChange) seek(Math.ceil(time) + stepChange, false);
    else togglePlayback();
  };
  new ResizeObserver(() => {
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map(side => side * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    requestRedraw();
  }).observe(canvas);

  requestAnimationFrame(function renderFrame(timestamp) {
    const seconds = Math.min(timestamp - (previousTimestamp ?? timestamp), MAX_FRAME_MILLISECONDS) / 1000;
    if (isPlaying) seek(time + seconds * recording.steps_per_second * getElement("speed").value, time < lastStep);
    if (needsRedraw) {
      needsRedraw = false;
      viewer.draw(context, time);
      if (hasScenes) updatePanel(viewer);
      slider.value = Math.ceil(time);
      getElement("step").value = `${Math.ceil(time)} / ${lastStep}`;
      getElement("play").textContent = isPlaying ? "Pause" : "Play";
    }
    previousTimestamp = timestamp;
    requestAnimationFrame(renderFrame);
  });
});
