"""JavaScript functions that measure the page."""

TEXTS = "css => [...document.querySelectorAll(css)].map(each => each.textContent)"

OVERFLOWS = """() => {
  for (const each of document.querySelectorAll("details")) each.open = true;
  const outside = each => {
    const frame = each.parentElement.closest(".scroll > svg, .scroll table, section, .figures > div, body");
    const [a, b] = [each, frame].map(one => one.getBoundingClientRect());
    return a.width && Math.max(b.left - a.left, a.right - b.right, b.top - a.top, a.bottom - b.bottom) > 1;
  };
  const found = [...document.body.querySelectorAll(":not(.scroll > *, table *)")].filter(outside);
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) found.push(page);
  return found.map(each => each.outerHTML.slice(0, 120));
}"""

COLLISIONS = """() => [".drawing text", ".drawing :is(.busy, rect)", ".tick, .unit", ".level", ".rails text"]
  .flatMap(css => {
    const all = [...document.querySelectorAll(css)].map(it => [it.textContent, it.getBoundingClientRect()]);
    return all.flatMap(([one, a], n) => all.slice(0, n)
      .filter(([, b]) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
                      && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
      .map(([other]) => [one, other]));
  })"""

CHARTS = """section => {
  const all = (parent, css) => [...parent.querySelectorAll(css)];
  const labels = (parent, css, start, length) => all(parent, css).map(each => {
    const box = each.getBoundingClientRect();
    return [each.textContent, box[start] + box[length] / 2];
  });
  const outline = path => path.getAttribute("d").split("M").slice(1).map(run => run.split(" ").map(pair => {
    const point = new DOMPoint(...pair.split(",").map(Number)).matrixTransform(path.getScreenCTM());
    return [point.x, point.y];
  }));
  const root = document.querySelector(section), scale = root.querySelector(".scale");
  return all(root, "figure").map(figure => ({
    title: figure.querySelector("h3").textContent,
    units: [all(scale, ".unit"), all(figure, ".remark")].map(([each]) => each.textContent.split(" · ")[0]),
    labels: [labels(scale, ".tick", "x", "width"), labels(figure, ".level", "y", "height")],
    marks: all(figure, ".window, .event").map(each => each.getBoundingClientRect().left),
    traces: Object.fromEntries(all(figure, "path").map(path => [path.textContent, outline(path)])),
  }));
}"""

ARROWS = """(arrows, places) => {
  const distance = (place, point) => {
    const box = place.getBoundingClientRect(), upright = place.tagName == "text";
    return Math.hypot(box.x + box.width / 2 - point.x, upright ? 0 : box.y + box.height / 2 - point.y);
  };
  const nearest = point => [...document.querySelectorAll(places)]
    .sort((a, b) => distance(a, point) - distance(b, point))[0].querySelector("title").textContent;
  return [...document.querySelectorAll(arrows)].map(line => {
    const at = share => new DOMPoint(share * line.x2.baseVal.value, 0).matrixTransform(line.getScreenCTM());
    return {from: nearest(at(0)), to: nearest(at(1)), beyond: nearest(at(2)), top: at(0).y, bottom: at(1).y};
  });
}"""
"""The places nearest to each arrow's tail, to its head, and to as far again."""

COLOURS = """() => [...document.querySelectorAll("text:not(.flag *), h1, h3, p, dd, li, td, th, .outcome")]
  .map(each => {
    let back = each;
    while (getComputedStyle(back).backgroundColor.startsWith("rgba")) back = back.parentElement;
    const ink = getComputedStyle(each)[each.tagName == "text" ? "fill" : "color"];
    return [ink, getComputedStyle(back).backgroundColor].map(colour => colour.match(/\\d+/g).map(Number));
  })"""
"""Of each text and what is behind it."""
