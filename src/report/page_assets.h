#pragma once

#include <string_view>

// The report's style sheet and script. The page is complete without the script, which adds read-outs and switches.
namespace rtrain {

constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --text: #1c2128; --faint: #626b77; --rule: #e2e5ea; --bad: #b42318; --wrong: #fde3df;
  --c0: #1f6fd0; --c1: #d9620b; --c2: #16876a; --c3: #b83f97; --c4: #8a6d00; --c5: #6b4fd0; --c6: #0e8aa8; --c7: #6b7280;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #111418; --card: #1a1f26; --text: #e4e8ee; --faint: #98a2b0; --rule: #2c333d; --bad: #ff9087; --wrong: #54241f;
    --c0: #62a8ff; --c1: #ffa057; --c2: #4cc9a2; --c3: #ee82cf; --c4: #dcc04a; --c5: #a994ff; --c6: #4fc8e6; --c7: #aab2bd;
  }
}
.colour0 { --run: var(--c0) } .colour1 { --run: var(--c1) } .colour2 { --run: var(--c2) } .colour3 { --run: var(--c3) }
.colour4 { --run: var(--c4) } .colour5 { --run: var(--c5) } .colour6 { --run: var(--c6) } .colour7 { --run: var(--c7) }
body { margin: 0 auto; padding: 20px 24px 48px; max-width: 1360px; background: var(--page); color: var(--text);
       font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
h1 { font-size: 22px; margin: 0 0 14px }
h2 { font-size: 16px; margin: 26px 0 10px }
small, th, figcaption span { color: var(--faint); font-weight: normal }
code, pre { font: 13px ui-monospace, monospace }
figure, details, .card { margin: 0 0 12px; padding: 10px 14px; background: var(--card); border: 1px solid var(--rule);
                         border-radius: 8px }
details, .card { overflow-x: auto }
summary, label { cursor: pointer }
table { width: 100%; border-collapse: collapse }
th, td { padding: 5px 18px 5px 0; text-align: left; vertical-align: top }
tr + tr > * { border-top: 1px solid var(--rule) }
.samples tr > *, .crash tr > * { border: 0; padding-block: 1px }
.samples tbody + tbody { border-top: 1px solid var(--rule) }
.samples tbody tr:first-child > * { padding-top: 7px }
.samples tbody tr:last-child > * { padding-bottom: 7px }
.samples th, .crash th { width: 1%; white-space: nowrap }
.samples td, .crash td, td code, pre { white-space: pre-wrap; overflow-wrap: anywhere }
mark { background: var(--wrong); color: inherit; border-radius: 3px }
.gap { margin: 0 2px 0 4px; padding: 0 4px }
.bad { color: var(--bad) }
.name { color: var(--run); font-weight: 600; white-space: nowrap }
input { accent-color: var(--run); margin: 0 7px 0 0; vertical-align: -2px }
.charts { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)) }
figure { margin: 0; position: relative }
figcaption { display: flex; flex-wrap: wrap; gap: 0 12px; align-items: baseline }
figcaption b { margin-right: auto; overflow-wrap: anywhere }
figcaption span { font-size: 12px; --run: var(--faint) }
figcaption span:empty { display: none }
figcaption svg { width: 22px; height: 6px; margin: 0 4px 1px 0 }
.plot { display: block; width: 100% }
text { fill: var(--faint); font-size: 11px }
text.x { text-anchor: middle }
text.y { text-anchor: end; dominant-baseline: middle }
.grid { stroke: var(--rule) }
.axis, .pointer { stroke: var(--faint) }
.line, .cross { fill: none; stroke: var(--run); stroke-width: 1.6; stroke-linejoin: round }
.dash1 { stroke-dasharray: 5 3 } .dash2 { stroke-dasharray: 1.5 2.5 } .dash3 { stroke-dasharray: 8 3 2 3 }
.band { fill: var(--run); opacity: .16 }
.dot { fill: var(--run) }
.ring { fill: var(--card); stroke: var(--run); stroke-width: 2 }
.readout { position: absolute; top: 40px; z-index: 1; padding: 5px 9px; background: var(--card); font-size: 12px;
           border: 1px solid var(--rule); border-radius: 6px; white-space: nowrap; pointer-events: none }
.hidden { display: none }
)css";

constexpr std::string_view kPageScript = R"js(
const names = {};
for (const box of document.querySelectorAll('input[data-run]')) {
  names['run' + box.dataset.run] = box.parentElement.textContent;
  box.onchange = () => {
    for (const line of document.querySelectorAll('g.run' + box.dataset.run)) {
      line.classList.toggle('hidden', !box.checked);
    }
  };
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), {className, textContent: text});
}

function reading(line, pixel, axisName) {
  const points = line.dataset.points.split(';').map(point => point.split(','));
  const [, x, y] = points.reduce((a, b) => Math.abs(b[0] - pixel) < Math.abs(a[0] - pixel) ? b : a);
  const row = element('div', line.classList[1], '');
  row.append(element('span', 'name', `${names[line.classList[0]]} ${line.dataset.variant}`), ` ${y} `,
             element('small', '', `${axisName} ${x}`));
  return row;
}

for (const figure of document.querySelectorAll('figure')) {
  const plot = figure.querySelector('.plot');
  const {width, height} = plot.viewBox.baseVal;
  const readout = element('div', 'readout', '');
  const pointer = document.createElementNS(plot.namespaceURI, 'path');
  pointer.classList.add('pointer');
  plot.onpointermove = event => {
    const box = plot.getBoundingClientRect();
    const pixel = (event.clientX - box.left) / box.width * width;
    const lines = [...plot.querySelectorAll('g:not(.hidden):not([data-points=""])')];
    readout.replaceChildren(...lines.map(line => reading(line, pixel, figure.dataset.x)));
    readout.style.cssText = pixel > width / 2 ? 'left: 14px' : 'right: 14px';
    pointer.setAttribute('d', `M${pixel} 0V${height}`);
    plot.append(pointer);
    figure.append(readout);
  };
  plot.onpointerleave = () => {
    pointer.remove();
    readout.remove();
  };
}
)js";

}  // namespace rtrain
