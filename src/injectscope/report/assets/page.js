"use strict";
// Case text is hostile: it only ever reaches the page as text nodes.
const FIRST_PAGE = 12;
const PAGE = 100;
const SEVERAL = "several";
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function visible(text) {
  return text.replace(UNPRINTABLE, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) node.append(typeof child === "string" ? visible(child) : child);
  return node;
}

function markedText(text, marks) {
  const block = element("pre", "");
  block.tabIndex = 0;
  const characters = marks.length ? Array.from(text) : [text]; // Marks count code points.
  const stretch = (from, to) => characters.slice(from, to).join("");
  let position = 0;
  for (const [from, end, tone] of marks) {
    const start = Math.max(from, position);
    if (end <= start) continue;
    block.append(visible(stretch(position, start)), element("mark", tone, stretch(start, end)));
    position = end;
  }
  block.append(visible(stretch(position)));
  return block;
}

class CaseList {
  constructor(root) {
    Object.assign(this, JSON.parse(root.querySelector("script").textContent));
    this.root = root;
    this.tags = this.tagSets.map((pairs) => new Map(pairs));
    this.form = root.querySelector("form");
    this.search = root.querySelector("input");
    this.list = root.querySelector(".list");
    this.more = root.querySelector(".more");
    this.wanted = new Map();
    this.menus = this.buildMenus();
    this.search.addEventListener("input", () => this.refresh());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("reset", (event) => {
      event.preventDefault();
      this.select({});
    });
    this.more.addEventListener("click", () => this.show(PAGE).querySelector("summary").focus());
    this.refresh();
  }

  buildMenus() {
    const values = new Map();
    for (const [name, value] of this.tagSets.flat()) {
      values.set(name, (values.get(name) ?? new Set()).add(value));
    }
    const menus = new Map();
    for (const [name, found] of values) {
      const menu = element("select", "", new Option("all", ""));
      for (const value of [...found].sort().slice(0, 1000)) {
        menu.append(new Option(visible(value), "=" + value));
      }
      menu.addEventListener("change", () => {
        if (!menu.value) this.wanted.delete(name);
        else if (menu.value !== SEVERAL) this.wanted.set(name, [menu.value.slice(1)]);
        menu.querySelector(`[value=${SEVERAL}]`)?.remove();
        this.refresh();
      });
      const label = element("label", "", name, menu);
      if (found.size > 1 || this.tags.some((tags) => !tags.has(name))) {
        this.form.lastElementChild.before(label);
      }
      menus.set(name, menu);
    }
    return menus;
  }

  select(filter) {
    this.search.value = "";
    this.wanted = new Map(Object.entries(filter).map(([name, value]) => [name, [value].flat()]));
    for (const [name, menu] of this.menus) {
      const values = this.wanted.get(name);
      menu.querySelector(`[value=${SEVERAL}]`)?.remove();
      menu.value = values ? (values.length === 1 ? "=" + values[0] : SEVERAL) : "";
      if (menu.selectedIndex < 0) {
        menu.append(new Option(visible(values.join(" or ") || "none"), SEVERAL, false, true));
      }
    }
    this.refresh();
  }

  refresh() {
    const wanted = [...this.wanted];
    const fits = this.tags.map((tags) => wanted.every(([name, any]) => any.includes(tags.get(name))));
    const query = this.search.value.trim().toLowerCase();
    this.matches = this.cases.filter((entry) => fits[entry[2]]);
    if (query) {
      this.lowered ??= this.strings.map((text) => text.toLowerCase());
      const holds = this.lowered.map((text) => text.includes(query));
      this.matches = this.matches.filter(
        ([id, headline, , , passages]) =>
          holds[headline] || passages.some((p) => holds[p[1]]) || id.toLowerCase().includes(query),
      );
    }
    const [found, all] = [this.matches, this.cases].map((list) => list.length.toLocaleString("en"));
    this.root.querySelector(".count").textContent = `${found} of ${all} cases`;
    this.list.replaceChildren();
    this.show(FIRST_PAGE);
  }

  show(count) {
    const shown = this.list.childElementCount;
    const rows = this.matches.slice(shown, shown + count).map((entry) => this.row(entry));
    this.list.append(...rows);
    this.more.hidden = this.list.childElementCount === this.matches.length;
    return rows[0];
  }

  row([id, headline, tags, tone, passages]) {
    const line = element("summary", "", element("b", "", id), element("span", "", this.strings[headline]));
    const row = element("details", this.strings[tone], line);
    row.addEventListener("toggle", () => this.open(row, tags, passages), { once: true });
    return row;
  }

  open(row, tags, passages) {
    const described = this.tagSets[tags].map(([name, value]) => `${name}: ${value}`).join(" · ");
    const body = element("div", "passages", element("p", "note", described));
    for (const [label, text, marks, beside] of passages) {
      const title = element("h4", "", this.strings[label]);
      const passage = element("div", "", title, markedText(this.strings[text], marks));
      if (beside && body.childElementCount > 1) body.lastElementChild.append(passage);
      else body.append(element("div", "", passage));
    }
    row.append(body);
    for (const block of body.querySelectorAll("pre")) {
      const first = block.querySelector("mark");
      if (first) block.scrollTop = first.offsetTop - block.offsetTop - 60;
    }
  }
}

const lists = new Map([...document.querySelectorAll(".cases")].map((r) => ["#" + r.id, new CaseList(r)]));

// Figures are links, so that the browser's Back button returns to them.
document.addEventListener("click", (event) => {
  const figure = event.target.closest("[data-cases]");
  if (!figure) return;
  const place = figure.getAttribute("href") ?? "#" + figure.closest("section").querySelector(".cases").id;
  lists.get(place).select(JSON.parse(figure.dataset.cases));
  if (!figure.href) location.assign(place);
});

addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll(".folded")) folded.open = true;
});
