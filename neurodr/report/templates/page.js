// Each figure is in the page once, as its image. A chart's PNG is rasterised from its SVG.
const PRINT_DPI = 300;

function rasterize(image, inches) {
  const canvas = document.createElement("canvas");
  canvas.width = Math.round(inches * PRINT_DPI);
  canvas.height = Math.round((canvas.width * image.naturalHeight) / image.naturalWidth);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/png");
}

for (const link of document.querySelectorAll("figure a[download]:not([href])")) {
  const figure = link.closest("figure");
  const image = figure.querySelector("img");
  link.href = image.src;
  if (link.download.endsWith(".png") && image.src.startsWith("data:image/svg")) {
    const inches = Number(figure.style.getPropertyValue("--inches"));
    for (const type of ["click", "contextmenu"]) {
      link.addEventListener(type, () => (link.href = rasterize(image, inches)));
    }
  }
}

// Collapsed sections open for printing, and close again afterwards.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const setOpen = (isOpen) => closed.forEach((details) => (details.open = isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
});
