// A run's steps as a scrolling list. Only a stretch of them is in the document, so a long run stays quick.

import { html } from "./dom.js";
import { count } from "./format.js";
import { stepRow } from "./steps.js";

const STRETCH = 200;

export class Timeline {
  constructor(items, onPick) {
    Object.assign(this, { items, onPick, first: 0, known: 0 });
    const showEarlier = () => {
      const top = this.first;
      this.show(top - STRETCH, this.end);
      this.scrollTo(top);
    };
    this.earlier = html("button", { hidden: true, onclick: showEarlier });
    this.later = html("button", { hidden: true, onclick: () => this.show(this.first, this.end + STRETCH) });
    this.list = html("ol", { class: "timeline" });
    this.element = html("div", { class: "scroller" }, this.earlier, this.list, this.later);
  }

  get end() {
    return this.first + this.list.children.length;
  }

  // Takes in new items. It follows them only while the reader is at the end and in the present.
  update(pinned) {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    const wasAtEnd = this.known > 0 && this.end === this.known && scrollHeight - scrollTop - clientHeight < 30;
    const hasGrown = this.items.length > this.known;
    [this.known, this.pinned] = [this.items.length, pinned];
    if (hasGrown && wasAtEnd && pinned === null) this.reveal(this.known - 1);
    else this.show(this.first, Math.max(this.end, this.first + STRETCH));
  }

  reveal(index) {
    if (index < this.first || index >= this.end) {
      const first = Math.min(index - STRETCH / 2, this.items.length - STRETCH);
      this.show(first, Math.max(first, 0) + STRETCH);
    }
    this.scrollTo(index);
  }

  scrollTo(index) {
    const [box, row] = [this.element, this.list.children[index - this.first]];
    const top = row.offsetTop - box.scrollTop;
    if (top < 0 || top + row.offsetHeight > box.clientHeight) box.scrollTop = row.offsetTop - box.clientHeight / 2;
  }

  // Rows that stay are left alone, so that an open one stays open.
  show(from, to) {
    const [first, end] = [Math.max(from, 0), Math.min(to, this.items.length)];
    const rows = (start, stop) =>
      this.items.slice(start, stop).map((item, place) => stepRow(item, () => this.onPick(start + place)));
    const [before, after] = [rows(first, Math.min(this.first, end)), rows(Math.max(this.end, first), end)];
    [...this.list.children].forEach((row, place) => {
      if (this.first + place < first || this.first + place >= end) row.remove();
    });
    this.list.prepend(...before);
    this.list.append(...after);
    this.first = first;
    [...this.list.children].forEach((row, place) => {
      row.classList.toggle("later", first + place > (this.pinned ?? Infinity));
      row.classList.toggle("pinned", first + place === this.pinned);
    });
    const offer = (button, left, word) =>
      Object.assign(button, { hidden: !left, textContent: `Show ${word} steps (${count(left)})` });
    offer(this.earlier, first, "earlier");
    offer(this.later, this.items.length - end, "later");
  }
}
