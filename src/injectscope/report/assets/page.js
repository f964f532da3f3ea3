"use strict";
// Case text is hostile: it only ever reaches the page as text nodes.
const FIRST_PAGE = 12;
const PAGE = 100;
const SEVERAL = "several";
const TAG = "tag.";
// Between two words: any space, and a line break as JSON or YAML writes it inside a string.
const GAP = String.raw`(?:\s|\\[nrt]?)+`;
// What a case must hold, one by one: a "quoted phrase", source → action, tag: value, or a word.
const TERM = /"([^"]*[^"\s][^"]*)"|\S+ → \S+|\S+: \S+|\S+/g;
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

function button(className, label, act) {
  const node = element("button", className, label);
  node.type = "button";
  node.addEventListener("click", act);
  return node;
}

function phrase(query) {
  const words = query.trim().split(/\s+/);
  return new RegExp(words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join(GAP), "iu");
}

// A list's whole state is the query of its address:
// #cases-1?tag.NAME=VALUE&search=TEXT&shown=COUNT&open=ID@N
class CaseList {
  constructor(root) {
    Object.assign(this, JSON.parse(root.querySelector("script").textContent));
    this.root = root;
    this.tags = this.tagSets.map((pairs) => new Map(pairs.map((pair) => pair.map((text) => text.toWellFormed()))));
    this.search = root.querySelector("input");
    this.list = root.querySelector(".list");
    this.more = root.querySelector(".more");
    this.menus = this.buildMenus();
    this.search.addEventListener("input", () => {
      const [text, isTyping] = [this.search.value, this.state.has("search")];
      this.narrow((state) => (text ? state.set("search", text) : state.delete("search")), isTyping && text);
    });
    const form = root.querySelector("form");
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("reset", (event) => {
      event.preventDefault();
      go(`#${root.id}`);
    });
    const [toggle, menus] = [root.querySelector(".toggle"), root.querySelector(".menus")];
    toggle.hidden = !menus.childElementCount;
    toggle.addEventListener("click", () => {
      toggle.ariaExpanded = menus.hidden;
      menus.hidden = !menus.hidden;
    });
    this.more.addEventListener("click", () => {
      const shown = this.list.childElementCount;
      this.change((state) => state.set("shown", shown + PAGE), true);
      this.list.children[shown].querySelector("summary").focus();
    });
  }

  buildMenus() {
    const values = new Map();
    for (const tags of this.tags) {
      for (const [name, value] of tags) values.set(name, (values.get(name) ?? new Set()).add(value));
    }
    const menus = new Map();
    for (const [name, found] of values) {
      if (found.size === 1 && this.tags.every((tags) => tags.has(name))) continue;
      const menu = element("select", "", new Option("(any)", ""));
      for (const value of [...found].sort().slice(0, 1000)) {
        menu.append(new Option(visible(value), "=" + value));
      }
      menu.addEventListener("change", () =>
        this.narrow((state) => (menu.value ? state.set(TAG + name, menu.value.slice(1)) : state.delete(TAG + name))),
      );
      this.root.querySelector(".menus").append(element("label", "", name, menu));
      menus.set(name, menu);
    }
    return menus;
  }

  change(edit, inPlace) {
    const state = new URLSearchParams(this.state);
    edit(state);
    go(`#${this.root.id}${state.size ? "?" : ""}${state}`, inPlace);
  }

  narrow(edit, inPlace) {
    this.change((state) => {
      state.delete("open");
      state.delete("shown");
      edit(state);
    }, inPlace);
  }

  render(query) {
    this.state = new URLSearchParams(query);
    const choice = new URLSearchParams(query);
    choice.delete("open");
    choice.delete("shown");
    if (this.choice !== String(choice)) {
      this.choice = String(choice);
      const tags = [...choice.keys()].filter((key) => key.startsWith(TAG));
      const wanted = new Map(tags.map((key) => [key.slice(TAG.length), choice.getAll(key)]));
      this.setControls(wanted, choice.get("search") ?? "");
      this.select([...wanted], this.search.value.trim());
    }
    const open = new Set(this.state.getAll("open").map((key) => this.matches.indexOf(this.entryOf(key))));
    this.show(Math.max(Math.max(...open) + 1, Number(this.state.get("shown")) || FIRST_PAGE));
    [...this.list.children].forEach((row, at) => {
      row.open = open.has(at);
      if (row.open && row.childElementCount === 1) this.fill(row, this.matches[at]);
    });
  }

  setControls(wanted, query) {
    if (this.search.value !== query) this.search.value = query;
    for (const [name, menu] of this.menus) {
      const values = wanted.get(name);
      menu.querySelector(`[value=${SEVERAL}]`)?.remove();
      menu.value = values ? (values.length === 1 ? "=" + values[0] : SEVERAL) : "";
      if (menu.selectedIndex < 0) menu.append(new Option(visible(values.join(" or ")), SEVERAL, false, true));
    }
    const chips = [...wanted].map(([name, values]) => {
      const chip = button("", `${name}: ${values.join(" or ")}`, () => {
        this.narrow((state) => state.delete(TAG + name));
        this.root.focus({ preventScroll: true });
      });
      chip.title = "Remove this filter";
      return chip;
    });
    this.root.querySelector(".chosen").replaceChildren(...chips);
  }

  select(wanted, query) {
    const fits = this.tags.map((tags) => wanted.every(([name, any]) => any.includes(tags.get(name))));
    this.matches = this.cases.filter((entry) => fits[entry[2]]);
    const sum = (sizes) => sizes.reduce((total, size) => total + size, 0);
    const fitting = sum(this.sizes.filter((_, at) => fits[at]));
    const leftOut = fitting - this.matches.length;
    if (query) this.matches = this.matches.filter(this.finder(query));
    const number = (count) => count.toLocaleString("en");
    this.root.querySelector(".count").textContent =
      `${number(query ? this.matches.length : fitting)} of ${number(sum(this.sizes))} cases` +
      (leftOut ? ` (${number(leftOut)} not ${query ? "searched" : "listed"})` : "");
    this.list.replaceChildren();
  }

  finder(query) {
    const terms = query.replace(/\s*(?:→|->)\s*/g, " → ").matchAll(TERM);
    const each = [...terms].map(([term, quoted]) => this.holder(quoted ?? term));
    const whole = this.holder(query);
    return (entry) => whole(entry) || each.every((holds) => holds(entry));
  }

  // A tag's name stands in every case, so it counts only before a colon.
  holder(term) {
    const pattern = phrase(term);
    const holds = (text) => pattern.test(term.includes("\\") ? visible(text) : text);
    const inText = this.strings.map(holds);
    const inTag = ([name, value]) => holds(term.includes(":") ? `${name}: ${value}` : value);
    const inTags = this.tagSets.map((pairs) => pairs.some(inTag));
    const inPassage = ([label, text, , , verdict]) => inText[label] || inText[text] || inText[verdict];
    return ([id, headline, tags, , passages]) =>
      inText[headline] || inTags[tags] || passages.some(inPassage) || holds(id);
  }

  // One id may be listed several times, as under each defence, so a key says which of them.
  keyOf(entry) {
    return `${entry[0]}@${this.cases.filter(([id]) => id === entry[0]).indexOf(entry) + 1}`;
  }

  entryOf(key) {
    const [, wanted, nth] = key.match(/^(.*)@(\d+)$/s) ?? [];
    return this.cases.filter(([id]) => id.toWellFormed() === wanted)[nth - 1];
  }

  show(count) {
    while (this.list.childElementCount > count) this.list.lastElementChild.remove();
    for (const entry of this.matches.slice(this.list.childElementCount, count)) this.list.append(this.row(entry));
    this.more.hidden = this.list.childElementCount === this.matches.length;
  }

  row(entry) {
    const [id, headline, , tone] = entry;
    const line = element("summary", "", element("b", "", id), element("span", "", this.strings[headline]));
    const row = element("details", this.strings[tone], line);
    line.addEventListener("click", (event) => {
      event.preventDefault();
      this.change((state) => {
        state[row.open ? "delete" : "append"]("open", this.keyOf(entry));
        if (this.list.childElementCount > FIRST_PAGE) state.set("shown", this.list.childElementCount);
      });
    });
    return row;
  }

  fill(row, entry) {
    const [, , tags, , passages] = entry;
    const body = element("div", "passages");
    for (const [label, text, marks, layout, verdict, tone] of passages) {
      const passage = element("div", "", element("h4", "", this.strings[label]), markedText(this.strings[text], marks));
      if (tone) {
        const [heading, ...why] = this.strings[verdict].split("\n");
        passage.className = `verdict ${tone}`;
        passage.prepend(element("strong", "", heading));
        passage.append(...why.map((line) => element("p", "", line)));
      }
      if (layout === "copy") passage.append(element("div", "command", passage.lastChild, element("button", "", "Copy")));
      if (layout === "beside" && body.childElementCount) body.lastElementChild.append(passage);
      else body.append(element("div", "", passage));
    }
    const facts = this.tagSets[tags].map(([name, value]) => element("li", "", `${name}: `, element("b", "", value)));
    const link = button("", "Copy link", () => {
      const address = `#${this.root.id}?${new URLSearchParams({ open: this.keyOf(entry) })}`;
      copy(link, new URL(address, location).href, () => go(address));
    });
    link.ariaLive = "polite";
    body.append(element("ul", "tags", ...facts), link);
    row.append(body);
    for (const block of body.querySelectorAll("pre")) {
      const first = block.querySelector("mark");
      if (first) block.scrollTop = first.offsetTop - block.offsetTop - 60;
    }
  }
}

const lists = [...document.querySelectorAll(".cases")].map((root) => new CaseList(root));
const header = document.querySelector("header");

// Draws the page as an address describes it, and returns the element that the address names.
function render(address) {
  const [, id, query] = address.match(/^#?([^?]*)\??(.*)$/);
  for (const list of lists) list.render(list.root.id === id ? query : "");
  return document.getElementById(id);
}

function markCurrentTab() {
  const tabs = [...header.querySelectorAll("nav a")];
  const current = tabs.findLast((tab) => document.querySelector(tab.hash).getBoundingClientRect().top < innerHeight / 2);
  for (const tab of tabs) tab.ariaCurrent = tab === current ? "location" : null;
}

function go(address, inPlace) {
  render(address);
  if (address !== location.hash) history[inPlace ? "replaceState" : "pushState"]("seen", "", address);
}

function reveal(place) {
  for (let fold = place?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  (place?.querySelector(":scope > .list > [open]") ?? place)?.scrollIntoView();
  place?.focus({ preventScroll: true });
}

// After Back, Forward or a reload the browser restores the scroll. A new address needs one.
function arrive() {
  const place = render(location.hash);
  if (!history.state || place?.matches(".action:not([open])")) reveal(place);
  history.replaceState("seen", "");
  markCurrentTab();
}

// The header's height depends on how many lines its tabs need.
function measureHeader() {
  document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`);
}

const tip = document.getElementById("tip");
let explained = null;

function explain(term) {
  explained = term;
  tip.hidden = !term;
  if (!term) return;
  const meaning = document.getElementById(term.getAttribute("aria-describedby"));
  tip.replaceChildren(element("b", "", meaning.previousSibling.textContent), meaning.textContent);
  const word = term.getBoundingClientRect();
  const left = Math.min(word.left, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const fitsBelow = word.bottom + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, left)}px`;
  tip.style.top = `${scrollY + (fitsBelow ? word.bottom : word.top - tip.offsetHeight)}px`;
}

// Where the browser keeps its clipboard to itself, `offer` puts the text within the reader's reach.
async function copy(control, text, offer) {
  const label = (control.dataset.label ??= control.textContent);
  try {
    await navigator.clipboard.writeText(text);
    control.textContent = "Copied";
  } catch {
    offer();
    control.textContent = "Copy it by hand";
  }
  setTimeout(() => (control.textContent = label), 2000);
}

document.addEventListener("click", (event) => {
  const command = event.target.matches(".command button") && event.target.previousSibling;
  if (command) copy(event.target, command.textContent, () => getSelection().selectAllChildren(command));
  const link = event.target.closest("a[href], [data-address]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const address = link.dataset.address ?? link.hash;
  if (address !== location.hash) history.pushState("seen", "", address);
  reveal(render(address));
});
document.addEventListener("mouseover", ({ target }) => {
  if (!tip.contains(target)) explain(target.closest(".term") ?? document.querySelector(".term:focus-visible"));
});
document.addEventListener("focusin", ({ target }) => explain(target.closest(".term")));
document.addEventListener("focusout", () => explain(null));
document.addEventListener("keydown", ({ key }) => key === "Escape" && explain(null));
document.addEventListener("scroll", () => explained && explain(explained), true);
addEventListener("scroll", markCurrentTab);
addEventListener("popstate", arrive);
addEventListener("resize", measureHeader);
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll(".folded, .rest")) folded.open = true;
});
measureHeader();
arrive();
