// Puts the page together.

function drawPlace() {
  drawMatrix(place());
  drawCauses(place());
  drawDetail(place());
  drawMissing(place());
}

drawTargets();
drawChanges();
drawSideBySide();
drawSignOffs();
setUpMatrix();
setUpDetail();
setUpCauses();
drawPlace();
// A link leads to its cause, unless there is something missing to be read at the top.
if (!byId("missing").hasChildNodes()) causeList.querySelector("[open]")?.scrollIntoView();
// After Back, a browser puts its own idea of the controls' values into them.
for (const name of ["popstate", "hashchange", "pageshow"]) addEventListener(name, drawPlace);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search") || byId("detail").open) return;
  event.preventDefault();
  byId("search").focus();
});
