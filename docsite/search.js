// A page that is opened from a file may not start a worker from another file, but may start one from text.
// building.py puts the text of the search worker in place of SOURCE.
if (location.protocol === "file:") {
  window.Worker = class extends Worker {
    constructor() {
      super(URL.createObjectURL(new Blob([SOURCE], { type: "text/javascript" })));
    }
  };
}
