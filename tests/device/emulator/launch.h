#pragma once

#include <string>

struct Launch {
    void *kernel;  // takes one struct of more than 16 bytes
    unsigned grid, threads;
    std::string parameter;

    void run() const;
};
