/* Runs a model that `normvit export RUN --out model.nvt` wrote. docs/deploy.md is the guide.
 *
 * Any number of threads may predict with one model at once, and so may a forked child.
 * A function that can fail returns a status, and leaves a message for normvit_last_error. None throws or exits, but
 * OpenMP ends the process if the system refuses it a thread: under a tight limit on threads, set `threads` to 1.
 */
#ifndef NORMVIT_H
#define NORMVIT_H

#include <stddef.h>
#include <stdint.h>

#define NORMVIT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  NORMVIT_OK = 0,
  NORMVIT_INVALID_ARGUMENT = 1, /* a null pointer, an option out of range, or an image that the model cannot take */
  NORMVIT_CANNOT_READ = 2,      /* the file is missing, or cannot be read */
  NORMVIT_BAD_FILE = 3,         /* it is damaged, or is not a .nvt file */
  NORMVIT_NEWER_FILE = 4,       /* it needs a later version of this library */
  NORMVIT_UNSUPPORTED_CPU = 5,  /* the build left out this CPU's kernels, or NORMVIT_ISA names others */
  NORMVIT_OUT_OF_MEMORY = 6,
  NORMVIT_INTERNAL_ERROR = 7
} normvit_status;

/* The cause of this thread's last failure. The text is valid until its next one. */
NORMVIT_API const char* normvit_last_error(void);

/* The library's version, such as "0.2.0". */
NORMVIT_API const char* normvit_version(void);

/* Opening a model */

#define NORMVIT_DEFAULT (-1)

/* Start from normvit_default_options(), which sets each field to NORMVIT_DEFAULT: the model's own value. */
typedef struct {
  int threads;      /* for each prediction; the default is OMP_NUM_THREADS, or else every core */
  int img_size;     /* the size that an image or a tile is run at */
  int tile;         /* for boxes and masks: the side of a tile in the image's pixels, or 0 to run the image whole */
  int max_objects;  /* for boxes: the most to find in an image */
  double nms_iou;   /* for boxes: the IoU above which the weaker of two is dropped */
  double min_score; /* for boxes and several labels: replaces each class's own threshold */
} normvit_options;

NORMVIT_API normvit_options normvit_default_options(void);

typedef struct normvit_model normvit_model;

/* Checks and loads a .nvt file. `options` may be NULL. On failure, *model is NULL. */
NORMVIT_API normvit_status normvit_open(const char* path, const normvit_options* options, normvit_model** model);

/* Frees a model, which no thread may still be using. Its results stay valid. NULL is allowed. */
NORMVIT_API void normvit_close(normvit_model* model);

typedef enum {
  NORMVIT_CLASSIFICATION = 0,
  NORMVIT_MULTILABEL = 1,
  NORMVIT_DETECTION = 2,
  NORMVIT_SEGMENTATION = 3
} normvit_task;

/* Everywhere below, a class is an index into class_names and class_ids. */
typedef struct {
  normvit_task task;
  int class_count;
  const char* const* class_names; /* UTF-8 */
  const int64_t* class_ids;       /* the training data's category ids or mask values; for other tasks, the indices */
  int img_size;
  const char* instruction_set; /* of the kernels in use: "avx512", "avx2", "neon" or "portable" */
} normvit_info;

/* Describes a model. It is valid until the model is closed, and is NULL for a NULL model. */
NORMVIT_API const normvit_info* normvit_get_info(const normvit_model* model);

/* Predicting */

typedef struct {
  int label;
  float score;
  float x1, y1, x2, y2; /* in the image's pixels */
  /* A rectangle of the image, row by row, with 1 in the object and 0 elsewhere. NULL if the model gives no masks. */
  const uint8_t* mask;
  int mask_x, mask_y, mask_width, mask_height;
} normvit_object;

/* The fields of other tasks are 0 or NULL. */
typedef struct {
  /* Classification and multi-label: a probability for each class. */
  const float* scores;
  /* The likeliest first. Classification: every class. Multi-label: those that reach their thresholds. */
  const int* labels;
  int label_count;

  /* Detection: the objects that reach their thresholds, the highest score first. */
  const normvit_object* objects;
  int object_count;
  /* 1 if max_objects may have cut that list short. */
  int reached_max_objects;

  /* Segmentation: the class of each of the image's pixels, row by row with no gaps. */
  const uint16_t* mask;
} normvit_result;

/* Predicts on an upright image of any size up to 256 million pixels. On failure, *result is NULL.
 * `rgb` has three bytes for each pixel: red, green, blue. Its rows start `stride` bytes apart; 0 means 3 * width. */
NORMVIT_API normvit_status normvit_predict(const normvit_model* model, const uint8_t* rgb, int width, int height,
                                           size_t stride, normvit_result** result);

/* Frees a result and all that it points to. NULL is allowed. */
NORMVIT_API void normvit_free_result(normvit_result* result);

#ifdef __cplusplus
}
#endif

#endif
