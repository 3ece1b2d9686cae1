const PRINT_WIDTH = 700;
const isNarrow = matchMedia("(max-width: 600px), (pointer: coarse)").matches;

function draw(element, {data, layout}) {
  // On a phone a swipe must scroll the page.
  const fitted = isNarrow ? {dragmode: false, font: {...layout.font, size: 10}} : {};
  Plotly.newPlot(element, data, {...layout, ...fitted}, {responsive: true, displayModeBar: false});
}

function resizePlots(width) {
  for (const plot of document.querySelectorAll("main .js-plotly-plot")) Plotly.relayout(plot, {width, autosize: !width});
}
addEventListener("beforeprint", () => resizePlots(PRINT_WIDTH));
addEventListener("afterprint", () => resizePlots(null));
