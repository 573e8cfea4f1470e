// What the theme leaves undone: downloads, search snippets, wide content, and the ledger's filters.

// A host may serve a notebook as text, which a plain link would show and not save.
for (const link of document.querySelectorAll("a.btn-download-source-button")) {
  link.download = "";
  link.removeAttribute("target");
}

// A search result quotes the page's prose, and not its buttons or its code.
if (typeof Search !== "undefined") {
  Search.htmlToText = (text, anchor) => {
    const article = new DOMParser().parseFromString(text, "text/html").querySelector("article");
    const noise = ".headerlink, script, style, details, .cell_input, .toctree-wrapper, .lr-filters";
    article.querySelectorAll(noise).forEach((element) => element.remove());
    const target = (anchor && article.querySelector(`[id="${anchor.slice(1)}"]`)) || article;
    return target.textContent.replace(/\\[()[\]]|\\math\w+|[\\{}]/g, "").replace(/\s+/g, " ");
  };
}

// A browser would start a new line between a formula and the full stop after it.
function attachPunctuation() {
  for (const box of document.querySelectorAll("article span.math")) {
    const marks = box.nextSibling?.nodeValue?.match(/^[.,;:?)]+/)?.[0];
    if (!marks) continue;
    box.nextSibling.deleteData(0, marks.length);
    box.append(marks);
  }
}

// A formula that is a little too wide shrinks. Anything wider scrolls, and says so.
function markWideContent() {
  const article = document.querySelector("article");
  article.querySelectorAll(".lr-hint").forEach((hint) => hint.remove());
  // All the measuring comes before any change, or the page would be laid out once for each formula.
  const formulas = [...article.querySelectorAll(".math")].filter((box) => !box.closest("table"));
  for (const box of formulas) {
    box.style.fontSize = "";
    box.classList.remove("lr-long");
  }
  const fits = formulas.map((box) => {
    const room = box.closest("div, p, li, dd, blockquote").clientWidth;
    const punctuation = box.matches("span") ? 12 : 2;
    return room ? (room - punctuation) / box.querySelector("mjx-math")?.getBoundingClientRect().width : 1;
  });
  formulas.forEach((box, i) => {
    if (fits[i] < 1) box.style.fontSize = `${Math.floor(100 * Math.max(fits[i], 0.75))}%`;
    box.classList.toggle("lr-long", fits[i] < 0.75);
  });
  const boxes = "div.math, .lr-long, .lr-table, .lr-figure, .pst-scrollable-table-container, .text_html div";
  const scrolls = (box) => box.scrollWidth > box.clientWidth + 2 && getComputedStyle(box).overflowX !== "visible";
  for (const box of [...article.querySelectorAll(boxes)].filter(scrolls)) {
    box.tabIndex = 0;
    box.insertAdjacentHTML("afterend", '<span class="lr-hint" aria-hidden="true">scroll for the rest →</span>');
  }
}

window.layoutReady = new Promise((resolve) => addEventListener("load", resolve)).then(async () => {
  if (!document.querySelector("article")) return;
  await MathJax.startup.promise;
  attachPunctuation();
  markWideContent();
  let width = innerWidth;
  addEventListener("resize", () => width !== (width = innerWidth) && markWideContent());
  document.addEventListener("toggle", markWideContent, true);
});

const filters = document.querySelector(".lr-filters");
if (filters) {
  const rows = [...document.querySelectorAll(".lr-ledger tbody tr")];
  const choices = [...filters.querySelectorAll("select")];
  const apply = () => {
    for (const row of rows) row.hidden = choices.some((c) => c.value && c.value !== row.dataset[c.name]);
    filters.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  };
  filters.addEventListener("change", apply);
  filters.hidden = false;
  apply();
}
