// The `Model` class, which opens a .nvt file and runs it on NumPy arrays.
#include "model/model.h"

#include "bindings/tensor.h"

namespace normvit {

// Each build gets its own type, as several builds may share a process.
template <class = struct NORMVIT_MODULE>
struct OpenModel {
  std::unique_ptr<const nvt::Model> model;
};

namespace {

using Opened = OpenModel<>;
using Pixels = nb::ndarray<const std::uint8_t, nb::shape<-1, -1, -1, 3>, nb::c_contig, nb::device::cpu>;

// The array takes the values over.
template <class T>
nb::object array_of(std::vector<T> values, const std::vector<std::size_t>& shape) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned, [](void* unused) noexcept { delete static_cast<std::vector<T>*>(unused); });
  return nb::cast(nb::ndarray<nb::numpy, T>(owned->data(), shape.size(), shape.data(), owner));
}

// Every image gets as many rows as the one with the most objects. Rows of zeros fill the rest.
void add_objects(const std::vector<std::vector<nvt::Object>>& images, bool has_masks, nb::dict& arrays) {
  std::size_t count = images.size(), rows = 1, side = nvt::kMaskSize;
  for (const auto& objects : images) rows = std::max(rows, objects.size());
  std::vector<float> boxes(count * rows * 4), scores(count * rows), masks(count * rows * side * side * has_masks);
  std::vector<std::int64_t> labels(count * rows);
  for (std::size_t image = 0; image < count; ++image)
    for (std::size_t row = image * rows; const nvt::Object& object : images[image]) {
      std::copy(object.box.begin(), object.box.end(), boxes.data() + row * 4);
      std::copy(object.mask.begin(), object.mask.end(), masks.data() + row * object.mask.size());
      scores[row] = object.score, labels[row++] = object.label;
    }
  arrays["boxes"] = array_of(std::move(boxes), {count, rows, 4});
  arrays["scores"] = array_of(std::move(scores), {count, rows});
  arrays["labels"] = array_of(std::move(labels), {count, rows});
  if (has_masks) arrays["masks"] = array_of(std::move(masks), {count, rows, side, side});
}

nb::dict run(const Opened& opened, const Pixels& pixels, int threads, std::optional<int> max_objects,
             std::optional<double> nms_iou, std::optional<double> min_score) {
  const nvt::Card& card = opened.model->card();
  const std::size_t count = pixels.shape(0), height = pixels.shape(1), width = pixels.shape(2);
  nvt::Outputs outputs;
  {
    const nb::gil_scoped_release released;
    outputs = opened.model->run({pixels.data(), (Index)count, (Index)height, (Index)width},
                                {threads, max_objects, nms_iou, min_score});
  }
  nb::dict arrays;
  if (card.task == nvt::Task::kDetection)
    add_objects(outputs.objects, opened.model->has_masks(), arrays);
  else if (card.task == nvt::Task::kSegmentation)
    arrays["logits"] = array_of(std::move(outputs.logits), {count, height, width, card.classes.size()});
  else
    arrays["logits"] = array_of(std::move(outputs.logits), {count, card.classes.size()});
  return arrays;
}

nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

const Bindings bindings([](nb::module_& m) {
  // An nvt::FileError arrives as a RuntimeError.
  m.def("open_model", [](nb::bytes path, bool bfloat16) { return Opened{open_model(path.c_str(), bfloat16)}; });
  m.def("parse_model", [](nb::bytes content, bool bfloat16) {
    return Opened{parse_model({content.c_str(), content.size()}, bfloat16)};
  });
  nb::class_<Opened>(m, "Model")
      .def_prop_ro("card_text", [](const Opened& opened) { return bytes_of(opened.model->card_text()); })
      .def_prop_ro("content", [](const Opened& opened) { return bytes_of(opened.model->content()); })
      .def_prop_ro("task", [](const Opened& opened) { return (int)opened.model->card().task; })
      .def_prop_ro("classes", [](const Opened& opened) { return opened.model->card().classes.size(); })
      .def_prop_ro("has_fixed_size", [](const Opened& opened) { return opened.model->has_fixed_size(); })
      .def("run", run, nb::arg("pixels").noconvert(), nb::arg("threads"), nb::arg("max_objects").none(),
           nb::arg("nms_iou").none(), nb::arg("min_score").none());
});

}  // namespace
}  // namespace normvit
