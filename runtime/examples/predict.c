/* Prints a model's answer for one image: predict MODEL.nvt IMAGE.ppm
 * It reads binary PPM, which needs no library. A real program would take its pixels from a camera or a decoder. */
#include <normvit.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t* read_ppm(const char* path, int* width, int* height) {
  FILE* file = fopen(path, "rb");
  if (!file) return NULL;
  uint8_t* rgb = NULL;
  int white;
  if (fscanf(file, "P6 %6d %6d %6d%*c", width, height, &white) == 3 && *width > 0 && *height > 0 && white == 255) {
    const size_t pixels = (size_t)*width * *height;
    rgb = malloc(3 * pixels);
    if (rgb && fread(rgb, 3, pixels, file) != pixels) free(rgb), rgb = NULL;
  }
  fclose(file);
  return rgb;
}

static void print_result(const normvit_info* info, const normvit_result* result, size_t pixels) {
  const int labels = info->task == NORMVIT_CLASSIFICATION ? 1 : result->label_count;
  for (int i = 0; i < labels; ++i)
    printf("%s %.3f\n", info->class_names[result->labels[i]], result->scores[result->labels[i]]);

  for (int i = 0; i < result->object_count; ++i) {
    const normvit_object* found = &result->objects[i];
    printf("%s %.3f at %.2f %.2f %.2f %.2f\n", info->class_names[found->label], found->score, found->x1, found->y1,
           found->x2, found->y2);
  }

  for (int label = 0; result->mask && label < info->class_count; ++label) {
    size_t count = 0;
    for (size_t i = 0; i < pixels; ++i) count += result->mask[i] == label;
    if (count) printf("%s %zu pixels\n", info->class_names[label], count);
  }
}

int main(int argc, char** argv) {
  int width, height;
  uint8_t* rgb = argc == 3 ? read_ppm(argv[2], &width, &height) : NULL;
  if (!rgb) {
    fprintf(stderr, "Usage: predict MODEL.nvt IMAGE.ppm, with an 8-bit binary PPM that has no comments\n");
    return 2;
  }

  normvit_model* model = NULL;
  normvit_result* result = NULL;
  normvit_status status = normvit_open(argv[1], NULL, &model);
  if (status == NORMVIT_OK) status = normvit_predict(model, rgb, width, height, 0, &result);
  if (status == NORMVIT_OK)
    print_result(normvit_get_info(model), result, (size_t)width * height);
  else
    fprintf(stderr, "%s\n", normvit_last_error());

  normvit_free_result(result);
  normvit_close(model);
  free(rgb);
  return status == NORMVIT_OK ? 0 : 2;
}
